// MLX hostfiles. Position is rank, and cell j of a host's "rdma" names its devices towards rank j.
#include <fmt/format.h>

#include <algorithm>

#include "topology/import/cable_list.hpp"
#include "topology/import/import.hpp"
#include "topology/import/json.hpp"
#include "topology/import/text.hpp"

namespace meshccl {
namespace {

using Json = nlohmann::json;

constexpr Speed kThunderbolt5 = 80'000'000'000;

class HostfileReader {
 public:
  HostfileReader(const Json& hosts, CableList& list, Speed speed)
      : hosts_(hosts), list_(list), speed_(speed) {}

  void read(bool needs_rdma) {
    for (std::size_t i = 0; i < hosts_.size(); ++i) {
      add_host(i);
      rdma_rows_.push_back(&json_member(hosts_[i], "rdma"));
      needs_rdma = needs_rdma || !rdma_rows_.back()->empty();
    }
    for (std::size_t i = 0; i < hosts_.size(); ++i) {
      if (!needs_rdma) add_ring_cables(i);
      for (std::size_t j = i; needs_rdma && j < hosts_.size(); ++j) add_rdma_cables(i, j);
    }
  }

 private:
  static std::string where(std::size_t host) { return fmt::format("host {}", host); }

  void add_host(std::size_t i) {
    const Json& ssh = hosts_[i].is_string() ? hosts_[i] : json_member(hosts_[i], "ssh");
    const std::string login = ssh.is_string() ? ssh.get<std::string>() : "";
    names_.emplace_back(trim_blanks(std::string_view(login).substr(login.rfind('@') + 1)));
    if (names_[i].empty()) list_.refuse(where(i), "it needs a name, as in \"ssh\": \"mac-1\"");
    if (list_.add_node(names_[i], where(i)) != static_cast<int>(i)) {
      list_.refuse(where(i), names_[i] + " is listed twice; keep one entry a host");
    }
  }

  std::vector<std::string> devices(std::size_t from, std::size_t to) const {
    const Json& row = *rdma_rows_[from];
    if (!row.is_array() || row.size() != hosts_.size()) {
      list_.refuse(where(from), fmt::format("\"rdma\" must be a list with one cell for each of "
                                            "the {} hosts",
                                            hosts_.size()));
    }
    std::vector<std::string> names;
    for (const Json& device : row[to]) {  // Null has no items, and a string has one.
      if (device.is_null()) continue;
      if (!device.is_string()) {
        list_.refuse(where(from), fmt::format("cell {} of \"rdma\" must be null, a device name, "
                                              "or a list of names",
                                              to));
      }
      const std::string_view name = trim_blanks(device.get_ref<const std::string&>());
      if (!name.empty()) names.emplace_back(name);
    }
    return names;
  }

  void add_rdma_cables(std::size_t i, std::size_t j) {
    const std::vector<std::string> here = devices(i, j);
    const std::vector<std::string> there = devices(j, i);
    if (here.size() != there.size()) {
      list_.refuse(where(i), fmt::format("{} has {} device(s) towards {}, which has {} back; a "
                                         "cable needs one at each end",
                                         names_[i], here.size(), names_[j], there.size()));
    }
    for (std::size_t k = 0; k < here.size(); ++k) {
      list_.add_cable({fmt::format("hosts {} and {}", i, j),
                       {names_[i], names_[j]},
                       {here[k], there[k]},
                       speed_});
    }
  }

  // MLX's ring backend connects to each address of the next host.
  void add_ring_cables(std::size_t i) {
    list_.add_note("It has no \"rdma\" cells, so it is read as a ring, one cable an address.");
    const std::size_t next = (i + 1) % hosts_.size();
    if (next == 0 && hosts_.size() <= 2) return;
    const std::size_t cables = std::max<std::size_t>(1, json_member(hosts_[next], "ips").size());
    for (std::size_t k = 0; k < cables; ++k) {
      list_.add_cable({where(i), {names_[i], names_[next]}, {}, speed_});
    }
  }

  const Json& hosts_;
  CableList& list_;
  Speed speed_;
  std::vector<std::string> names_;
  std::vector<const Json*> rdma_rows_;
};

}  // namespace

Topology parse_mlx_hostfile(std::string_view text, const std::string& source, Speed speed) {
  CableList list(source);
  const Json file = parse_json(text, source);
  const Json& hosts = file.is_object() ? json_member(file, "hosts") : file;
  if (!hosts.is_array() || hosts.size() < 2) {
    list.refuse("", "an MLX hostfile is a list of two or more hosts, or an object with \"hosts\"");
  }
  if (speed == 0) list.add_note("Cables are taken as 80G (Thunderbolt 5); FILE@SPEED sets that.");
  const Json& backend = json_member(file, "backend");
  HostfileReader(hosts, list, speed == 0 ? kThunderbolt5 : speed)
      .read(backend.is_string() && fold_case(backend.get<std::string>()).starts_with("jaccl"));
  return list.finish();
}

}  // namespace meshccl
