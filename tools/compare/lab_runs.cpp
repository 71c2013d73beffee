// A lab has no delay on its cables, so one run cannot give both latency and bandwidth: short calls
// run with no rate limits, and long ones on slowed cables.
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "algorithms/names.hpp"
#include "tools/compare/results.hpp"
#include "tools/launch/process.hpp"
#include "topology/file.hpp"
#include "topology/import/text.hpp"

namespace meshccl::compare {
namespace {

using Words = std::vector<std::string>;

// A file that lasts as long as this object.
class ScratchFile {
 public:
  ScratchFile() {
    path_ = std::filesystem::temp_directory_path() / "meshccl-XXXXXX";
    const int descriptor = mkstemp(path_.data());
    if (descriptor < 0) launch::throw_errno("cannot make " + path_);
    close(descriptor);
  }
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile() { unlink(path_.c_str()); }

  const std::string& path() const { return path_; }

 private:
  std::string path_;
};

// The cables, and not the processor, must set the pace, so all together carry at most 4 Gbit/s.
int slowdown_for(const Topology& topology) {
  double total = 0;
  double slowest = 1e18;
  for (const Cable& cable : topology.cables) {
    total += static_cast<double>(cable.speed);
    slowest = std::min(slowest, static_cast<double>(cable.speed));
  }
  return static_cast<int>(std::max(1.0, std::min(std::max(400.0, total / 2e9), slowest / 1e6)));
}

// Returns the JSON that `command` wrote.
std::string run_in_lab(const Topology& topology, const std::string& pace, const Words& command) {
  std::error_code error;
  const std::string self = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) throw std::system_error(error, "the lab needs Linux; cannot read /proc/self/exe");
  const ScratchFile wiring;
  const ScratchFile output;
  report::write_file(wiring.path(), format_topology(topology));
  Words words = {self, "lab", wiring.path(), pace, "--", self};
  words.insert(words.end(), command.begin(), command.end());
  words.insert(words.end(), {"-J", output.path()});
  launch::run_tool({"the lab of " + topology.name, words}, "");
  return read_text_file(output.path());
}

void measure_wiring(const Comparison& comparison, const std::string& workload,
                    ComparedWiring& wiring, report::Progress& progress) {
  const Topology& topology = wiring.topology;
  const int slowdown = slowdown_for(topology);
  const std::string slowed = fmt::format("--slowdown={}", slowdown);
  if (comparison.workload) {
    progress.now(fmt::format("{}: running {} in the lab", topology.name, workload));
    std::vector<double> seconds =
        parse_replay(run_in_lab(topology, slowed, {"replay", workload, "--budget", "64M"}));
    for (double& time : seconds) time /= slowdown;
    wiring.lab_step = predict::add_up_step(*comparison.workload, topology.ranks(), seconds);
    return;
  }
  for (const Origin origin : {Origin::LabLatency, Origin::LabBandwidth}) {
    const bool is_short = origin == Origin::LabLatency;
    progress.now(fmt::format("{}: measuring {} in the lab", topology.name,
                             is_short ? "latency" : "bandwidth"));
    const std::string json =
        run_in_lab(topology, is_short ? "--unlimited" : slowed,
                   {"bench", std::string(name_of(comparison.collective)), "--placement", "out",
                    "--sizes", is_short ? "1K,8K,64K" : "4M,16M", "-n", is_short ? "200" : "2"});
    Measurement measurement =
        parse_results(json, "lab", comparison.collective).measurements.front();
    measurement.origin = origin;
    for (predict::Sample& sample : measurement.samples) sample.seconds /= is_short ? 1 : slowdown;
    wiring.measurements.push_back(std::move(measurement));
  }
}

}  // namespace

void measure_in_lab(Comparison& comparison, const std::string& workload,
                    report::Progress& progress) {
  for (ComparedWiring& wiring : comparison.wirings)
    measure_wiring(comparison, workload, wiring, progress);
}

}  // namespace meshccl::compare
