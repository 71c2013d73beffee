// One rank's picture of which links work, and the shortest paths over them.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "lib/channel/protocol.hpp"
#include "topology/network.hpp"

namespace meshccl::channel {

class LinkMap {
 public:
  static constexpr Rank kNoRank = -1;

  LinkMap(const Network& network, Rank self);

  /// True if the report is well-formed and news.
  bool apply(const Report& report);
  /// The report that changes this rank's view of one of its links; version 0 if nothing changes.
  Report report(LinkId link, bool up) const;
  std::vector<Report> reports() const;
  /// Takes all of a rank's links out for good.
  void remove(Rank rank);

  bool usable(LinkId link) const { return faults_[link] == 0; }
  bool has_left(Rank rank) const { return left_[rank]; }
  /// The unusable links that plans could otherwise use, ascending.
  const std::vector<LinkId>& down() { return paths().down; }
  /// The neighbour on a shortest path, with as few standby links as can be; or kNoRank.
  Rank next_rank(Rank destination) { return paths().next[destination]; }
  /// Whether a rank has lost a link, or can be reached only over standby links.
  bool is_troubled(Rank rank) { return paths().troubled[rank]; }
  /// Whether some ranks that have not left reach each other by cable only through this one.
  bool is_needed() const;

 private:
  struct Paths {
    std::vector<Rank> next;
    std::vector<bool> troubled;
    std::vector<LinkId> down;
  };
  const Paths& paths() {
    if (stale_) find_paths();
    return paths_;
  }
  void find_paths();

  const Network& network_;
  Rank self_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::uint32_t> versions_;
  std::vector<std::uint8_t> faults_;  ///< By link: a bit for each side, and one for a removed rank.
  std::vector<bool> left_, removed_;
  Paths paths_;
  bool stale_ = true;
};

}  // namespace meshccl::channel
