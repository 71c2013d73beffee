// Plays NCCL to the plugin. Run one per rank: nccl_harness VERSION STEP_BYTES SCENARIO...
#include <cstdio>
#include <cstdlib>
#include <map>
#include <thread>

#include "tests/nccl/proxy.hpp"

namespace meshccl::nccl {
namespace {

/// The plugin then joins as it does under vLLM, which gives its workers no rank variable.
void forget_rank(const Setting& setting) {
  const std::string root =
      std::string(std::getenv("MASTER_ADDR")) + ":" + std::getenv("MASTER_PORT");
  for (const char* name :
       {"RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}) {
    ::unsetenv(name);
  }
  ::setenv("MESHCCL_ROOT", root.c_str(), 1);
  ::setenv("MESHCCL_SIZE", std::to_string(setting.bootstrap.size()).c_str(), 1);
}

/// Longer than the library's own limit on joining.
void arrive_late(const Setting& setting) {
  if (setting.bootstrap.rank() == 1) std::this_thread::sleep_for(std::chrono::seconds(100));
}

void only_init(const Setting& setting) { const Net net(setting.plugin, setting.version); }

const std::map<std::string, void (*)(const Setting&)> kScenarios = {
    {"init", only_init},
    {"forget-rank", forget_rank},
    {"arrive-late", arrive_late},
    {"traffic", run_traffic},
    {"each-version", run_each_version},
    {"contract", check_contract},
    {"cable-fails", run_until_a_cable_fails},
    {"rank-dies", run_until_a_rank_dies},
    {"exit", exit_without_closing},
    {"bandwidth", measure_bandwidth},
    {"latency", measure_latency},
};

void run_scenarios(const std::vector<std::string>& words) {
  if (words.size() < 3)
    throw std::runtime_error("usage: nccl_harness VERSION STEP_BYTES SCENARIO...");
  Communicator bootstrap = words[2] == "init" ? Communicator() : Communicator::from_env();
  const char* plugin = std::getenv("NCCL_NET_PLUGIN");
  const Setting setting{plugin != nullptr ? plugin : MESHCCL_BUILT_PLUGIN, std::stoi(words[0]),
                        std::stoul(words[1]), bootstrap};
  for (std::size_t i = 2; i < words.size(); ++i) {
    const auto scenario = kScenarios.find(words[i]);
    if (scenario == kScenarios.end()) throw std::runtime_error("there is no scenario " + words[i]);
    scenario->second(setting);
    std::printf("passed %s\n", words[i].c_str());
    std::fflush(stdout);
  }
}

}  // namespace
}  // namespace meshccl::nccl

int main(int argc, char** argv) {
  try {
    meshccl::nccl::run_scenarios({argv + 1, argv + argc});
    return 0;
  } catch (const meshccl::nccl::PluginFailure& failure) {
    std::fprintf(stderr, "the plugin returned %d\n", static_cast<int>(failure.result));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "nccl_harness: %s\n", error.what());
  }
  return 1;
}
