#include "topology/file.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <meshccl/error.hpp>
#include <system_error>

#include "topology/import/import.hpp"
#include "topology/import/text.hpp"
#include "topology/shapes.hpp"
#include "topology/units.hpp"

namespace meshccl {
namespace {

[[noreturn]] void refuse_wiring_file(const std::string& path, int error) {
  std::string forms;
  for (const std::string& form : shape_forms()) forms += " " + form;
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("\"{}\" is neither a file that can be read ({}) nor one of the shapes:{}",
                          path, std::generic_category().message(error), forms));
}

bool is_readable(const std::string& path) { return access(path.c_str(), R_OK) == 0; }

LoadedWiring load_wiring_file(const std::string& path, const DefaultSpeeds& speeds) {
  const std::string text = read_text_file(path);
  if (std::optional<Topology> imported = import_topology(text, path, speeds)) {
    check_topology(*imported);
    return {*std::move(imported), true};
  }
  if (speeds.given != 0) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} gives its own speeds; leave out the @SPEED", path));
  }
  Topology topology = parse_topology(text, path);
  if (topology.name.empty()) topology.name = path.substr(path.rfind('/') + 1);
  return {std::move(topology)};
}

// A shape such as "ring:4" has no speeds of its own. It gets that of the host's ports, unless it
// has so many cables that they must be breakouts.
Topology make_shape_for(const std::string& text, const HostProfile& host) {
  Topology topology = make_shape(text);
  if (has_own_speeds(text)) return topology;
  std::vector<std::size_t> cables(topology.nodes.size());
  for (const Cable& cable : topology.cables) {
    for (const CableEnd& end : cable.ends) {
      if (topology.nodes[end.node].is_switch()) continue;
      if (++cables[end.node] > host.devices.size()) return topology;
    }
  }
  for (Cable& cable : topology.cables) cable.speed = host.port_speed;
  return topology;
}

LoadedWiring load_as_written(const std::string& shape_or_file, const HostProfile* host) {
  if (is_shape(shape_or_file)) {
    return {host != nullptr ? make_shape_for(shape_or_file, *host) : make_shape(shape_or_file)};
  }
  DefaultSpeeds speeds;
  if (host != nullptr) speeds.usual = host->port_speed;
  if (is_readable(shape_or_file)) return load_wiring_file(shape_or_file, speeds);
  const int error = errno;
  const std::size_t at = shape_or_file.rfind('@');
  const std::string path = shape_or_file.substr(0, at);
  if (!is_readable(path)) refuse_wiring_file(shape_or_file, error);
  speeds.given = parse_speed(shape_or_file.substr(at + 1));
  return load_wiring_file(path, speeds);
}

}  // namespace

LoadedWiring load_wiring(const std::string& shape_or_file, const HostProfile* host) {
  LoadedWiring loaded = load_as_written(shape_or_file, host);
  if (host != nullptr) loaded.topology = with_host_profile(std::move(loaded.topology), *host);
  return loaded;
}

Topology load_topology(const std::string& shape_or_file) {
  return load_wiring(shape_or_file, nullptr).topology;
}

}  // namespace meshccl
