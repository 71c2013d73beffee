#include "topology/import/cable_list.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <meshccl/error.hpp>

#include "topology/disjoint_sets.hpp"
#include "topology/import/text.hpp"

namespace meshccl {

void CableList::refuse(const std::string& where, const std::string& cause) const {
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("{}{}{}: {}", source_, where.empty() ? "" : ", ", where, cause));
}

int CableList::add_node(const std::string& written, const std::string& where, bool is_switch) {
  // A topology file drops the blanks around a name, and the wiring must be the same once saved.
  const std::string name(trim_blanks(written));
  if (name.empty()) refuse(where, "a node needs a name");
  const auto added =
      node_by_name_.emplace(fold_case(name), static_cast<int>(topology_.nodes.size()));
  if (!added.second) return added.first->second;
  if (ranks_ >= kMaxRanks + (is_switch ? 1 : 0) || topology_.nodes.size() >= 2 * kMaxRanks) {
    refuse(where, fmt::format("the limit is {} nodes and as many switches", kMaxRanks));
  }
  if (name.size() > kMaxNameBytes) {
    refuse(where, fmt::format("a node's name is longer than the limit of {} bytes", kMaxNameBytes));
  }
  topology_.nodes.push_back({name});
  if (!is_switch) topology_.nodes.back().seats.push_back({ranks_++});
  where_node_.push_back(where);
  return added.first->second;
}

void CableList::add_cable(const ListedCable& listed) {
  if (topology_.cables.size() == kMaxCables) {
    refuse(listed.where, fmt::format("the limit is {} cables", kMaxCables));
  }
  Cable cable;
  cable.speed = listed.speed;
  for (const int side : {0, 1}) {
    cable.ends[side] = {add_node(listed.nodes[side], listed.where),
                        std::string(trim_blanks(listed.ports[side]))};
  }
  if (cable.ends[0].node == cable.ends[1].node) {
    refuse(listed.where,
           fmt::format("{} is cabled to itself; name another node at one end", listed.nodes[0]));
  }
  const auto key = [](const CableEnd& end) { return std::pair(end.node, fold_case(end.port)); };
  for (const CableEnd& end : cable.ends) {
    if (end.port.empty()) continue;
    const auto added = cable_by_port_.emplace(key(end), topology_.cables.size());
    if (added.second) continue;
    const Cable& first = topology_.cables[added.first->second];
    if (key(first.ends[0]) == key(cable.ends[1]) && key(first.ends[1]) == key(cable.ends[0]) &&
        first.speed == cable.speed) {
      return;
    }
    refuse(
        listed.where,
        fmt::format("port \"{}\" of {} is used twice, here and in {}; a port takes one cable",
                    end.port, topology_.nodes[end.node].name, where_cable_[added.first->second]));
  }
  topology_.cables.push_back(cable);
  where_cable_.push_back(listed.where);
}

void CableList::add_note(const std::string& sentence) {
  std::string& note = topology_.note;
  // Nobody reads more than this, and each sentence is searched for in those before it.
  constexpr std::size_t kLongestNote = 4096;
  if (note.size() > kLongestNote || note.find(sentence) != std::string::npos) return;
  note += (note.empty() ? "" : " ") + sentence;
}

void CableList::skip_row(int row) {
  constexpr std::size_t kMostSkipped = 1000;
  if (skipped_rows_.size() == kMostSkipped) {
    refuse(row, fmt::format("more than {} rows are not cables, which is the limit; keep only the "
                            "table in the file",
                            kMostSkipped));
  }
  skipped_rows_.push_back(row);
}

std::string CableList::row_name(int row) { return fmt::format("row {}", row); }

std::string CableList::row_names(const std::vector<int>& rows) {
  constexpr std::size_t kMostNamed = 12;
  std::string text = rows.size() == 1 ? "row" : "rows";
  for (std::size_t i = 0; i < std::min(rows.size(), kMostNamed); ++i) {
    text += fmt::format("{} {}", i == 0 ? "" : ",", rows[i]);
  }
  if (rows.size() > kMostNamed) text += fmt::format(" and {} more", rows.size() - kMostNamed);
  return text;
}

Topology CableList::finish() {
  if (topology_.cables.empty() || ranks_ == 0) {
    refuse("", "it lists no cables between nodes; a row is node, port, node, port, speed");
  }
  DisjointSets parts(topology_.nodes.size());
  for (const Cable& cable : topology_.cables) parts.join(cable.ends[0].node, cable.ends[1].node);
  for (int node = 0; node < static_cast<int>(topology_.nodes.size()); ++node) {
    if (parts.find(node) == 0) continue;
    refuse(where_node_[node],
           fmt::format("the wiring is disconnected: no cables lead from {} to {}; add one, or "
                       "check the spelling",
                       topology_.nodes[node].name, topology_.nodes[0].name));
  }
  std::sort(skipped_rows_.begin(), skipped_rows_.end());
  if (!skipped_rows_.empty()) add_note("No cable was read from " + row_names(skipped_rows_) + '.');
  const std::string file = source_.substr(source_.rfind('/') + 1);
  topology_.name = file.substr(0, file.rfind('.'));
  return std::move(topology_);
}

}  // namespace meshccl
