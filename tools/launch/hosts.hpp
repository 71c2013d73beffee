// The hosts of a job as users list them, and which ranks run on each.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace meshccl::launch {

struct HostEntry {
  std::string login;              ///< As ssh takes it: "spark1" or "me@spark1".
  std::optional<int> slots = {};  ///< The most ranks that it takes, if the user gave that.
};

struct HostList {
  std::vector<HostEntry> entries;
  std::string first_address = {};           ///< Of the first host, if an MLX hostfile gives one.
  std::vector<std::string> variables = {};  ///< An MLX hostfile's "envs", as NAME=VALUE.
};

/// "a,b:2,me@c", where a number is the host's slots.
HostList parse_hosts(std::string_view text);
/// Open MPI's "HOST slots=N" lines, or MLX's JSON. Errors name `source`.
HostList parse_hostfile(const std::string& text, const std::string& source);

struct Placement {
  std::string login;
  std::vector<int> ranks = {};
};

/// One for each host that gets a rank, in order of lowest rank. With no `ranks`, every slot gets
/// one. More ranks than hosts are spread evenly, unless the list gives slots.
std::vector<Placement> place_ranks(const HostList& hosts, std::optional<int> ranks);

}  // namespace meshccl::launch
