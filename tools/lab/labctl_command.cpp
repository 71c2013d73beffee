// meshccl labctl: acts on a running lab.
#include <fmt/format.h>

#include <csignal>
#include <memory>
#include <meshccl/error.hpp>

#include "tools/command.hpp"
#include "tools/lab/lab.hpp"
#include "tools/lab/namespaces.hpp"

namespace meshccl::lab {
namespace {

constexpr const char* kLabActions =
    "cables | pull CABLE... | plug CABLE... | signal RANK NAME | enter HOST -- COMMAND | "
    "shell -- HOST TEXT";

struct LabControlOptions {
  int owner = 0;
  bool silent = false;
  std::string action;
  std::vector<std::string> words;
};

void print_lab_cables(const Layout& layout) {
  fmt::print("{:<6} {:<24} {:<14} {:<24} {:<14} {}\n", "cable", "from", "address", "to", "address",
             "Mbit/s");
  for (const Wire& wire : layout.wires) {
    std::string line =
        fmt::format("{:<6}", wire.is_management() ? "-" : std::to_string(wire.cables.front()));
    for (const Port& port : wire.ends) {
      const bool is_host = !layout.is_switch(port.node);
      line += fmt::format(" {:<24} {:<14}",
                          layout.name_of(port.node) + (is_host ? ":" + port.device : ""),
                          is_host ? port.address : "-");
    }
    fmt::print("{} {:g}\n", line, static_cast<double>(wire.speed) / 1e6);
  }
}

int signal_named(const std::string& name) {
  constexpr std::pair<const char*, int> kSignals[] = {
      {"KILL", SIGKILL}, {"STOP", SIGSTOP}, {"CONT", SIGCONT}, {"TERM", SIGTERM},
      {"INT", SIGINT},   {"USR1", SIGUSR1}, {"USR2", SIGUSR2}};
  for (const auto& [known, number] : kSignals) {
    if (name == known || name == std::string("SIG") + known) return number;
  }
  throw Error(
      ErrorCode::InvalidArgument,
      fmt::format("unknown signal \"{}\"; give KILL, STOP, CONT, TERM, INT, USR1 or USR2", name));
}

std::vector<Plug> plugs_of(const Layout& layout, const std::vector<std::string>& words) {
  std::vector<Plug> plugs;
  for (const std::string& word : words) {
    for (const Plug plug : find_plugs(layout, word)) plugs.push_back(plug);
  }
  return plugs;
}

// `shell` joins its words and hands them to a shell, as ssh does, which is what mpirun expects.
[[noreturn]] void enter_lab_host(const Lab& lab, const LabControlOptions& options) {
  std::vector<std::string> command(options.words.begin() + 1, options.words.end());
  if (options.action == "shell") {
    std::string text;
    for (const std::string& word : command) text += word + " ";
    command = {"sh", "-c", text};
  }
  launch::become(lab.on_host(find_host(lab.layout(), options.words.front()), command));
}

int control_lab(const LabControlOptions& options) {
  const Lab lab = Lab::current();
  const std::string& action = options.action;
  const std::vector<std::string>& words = options.words;
  if (action == "cables" && words.empty()) {
    print_lab_cables(lab.layout());
  } else if (action == "pull" && !words.empty()) {
    lab.pull(plugs_of(lab.layout(), words), options.silent);
  } else if (action == "plug" && !words.empty()) {
    lab.plug_in(plugs_of(lab.layout(), words));
  } else if (action == "signal" && words.size() == 2) {
    Lab::signal_rank(words[0], signal_named(words[1]));
  } else if ((action == "enter" || action == "shell") && words.size() >= 2) {
    enter_lab_host(lab, options);
  } else {
    throw Error(ErrorCode::InvalidArgument, fmt::format("give one of: {}", kLabActions));
  }
  return 0;
}

tools::Command make_labctl_command() {
  const auto options = std::make_shared<LabControlOptions>();
  return {
      "labctl",
      "Pull and plug the cables of a running lab, signal its ranks, or enter a host",
      {{"action", &options->action, kLabActions, true},
       {"words", &options->words, "A CABLE is its number, HOST:PORT, or HOST for all its ports"},
       {"--silent", &options->silent, "Pull without either end losing carrier"},
       {"--lab", &options->owner, "From outside a lab: the process id of its `meshccl lab`"}},
      [options] {
        const auto act = [&] { return control_lab(*options); };
        if (options->owner != 0) run_in_lab_of(options->owner, act);
        return act();
      }};
}

const tools::Registration kLabControlCommand(make_labctl_command);

}  // namespace
}  // namespace meshccl::lab
