#include "tools/predict/wiring_option.hpp"

#include <fmt/format.h>

#include "tools/report/report.hpp"
#include "topology/file.hpp"
#include "topology/summary.hpp"

namespace meshccl::predict {

tools::Argument host_argument(std::string* host) {
  return {"--host", host, "Give each host this machine's ports, twins and cap: spark"};
}

Topology load_wiring_aloud(const std::string& shape_or_file, const std::string& host,
                           bool show_note) {
  LoadedWiring loaded =
      load_wiring(shape_or_file, host.empty() ? nullptr : &find_host_profile(host));
  const auto say = [](const std::string& text) {
    fmt::print(stderr, "{}\n", report::one_line(text));
  };
  if (loaded.imported) {
    say(fmt::format("Read {} as {}.", shape_or_file, summarise_wiring(loaded.topology)));
  }
  if (show_note && !loaded.topology.note.empty()) say(loaded.topology.note);
  return std::move(loaded.topology);
}

}  // namespace meshccl::predict
