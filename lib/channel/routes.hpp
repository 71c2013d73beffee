// One rank's picture of which links work and which ranks remain, and the shortest paths in it.
#pragma once

#include <map>
#include <optional>
#include <utility>

#include "algorithms/group.hpp"

namespace meshccl::channel {

/// What one end thinks of a link. A slow link is used only where sound cables leave no other way.
enum class LinkState : std::uint32_t { Up, Down, Slow };

/// One fact that is flooded to all ranks: one end's view of a link, or that a rank has left.
struct Report {
  static constexpr std::uint32_t kLeft = 2;

  std::uint32_t subject = 0;  ///< A link, or with kLeft a rank.
  std::uint32_t side = 0;     ///< The end of the link that reports, or kLeft.
  std::uint32_t version = 0;  ///< The highest wins.
  LinkState state = LinkState::Down;
};

class Routes {
 public:
  static constexpr Rank kNoRank = -1;

  Routes(const Network& network, Rank self);

  /// Takes a later version of the network. Both ends of each new link count as having reported it
  /// down.
  void rewire(const Network& network);
  /// Ignores a report that is malformed or old. With `flood`, a new one is news. One on a link that
  /// this rank does not know yet is kept for rewire().
  void apply(const Report& report, bool flood = true);
  /// Records this rank's own view of one of its links.
  void set_link(LinkId link, LinkState state, bool flood = true);
  /// Takes all of a rank's links out for good.
  void set_dead(Rank rank);

  std::vector<Report> reports() const;
  /// Whether anything has changed since take_news(), which returns the reports to flood.
  bool has_changed() const { return changed_; }
  std::vector<Report> take_news() {
    changed_ = false;
    return std::exchange(news_, {});
  }

  bool usable(LinkId link) const { return (faults_[link] & ~kSlow) == 0; }
  bool is_up(LinkId link) const { return (faults_[link] & kDown) == 0; }
  /// Whether neither end has anything against a link.
  bool is_sound(LinkId link) const { return faults_[link] == 0; }
  bool has_left(Rank rank) const { return ranks_[rank].left; }
  /// Whether a rank is dead, or has left and closed its links.
  bool is_dead(Rank rank) const { return ranks_[rank].dead; }
  bool is_away(Rank rank) const { return is_dead(rank) || has_left(rank); }
  /// The unusable links that plans could otherwise use, ascending.
  const std::vector<LinkId>& down() const { return paths().down; }
  /// The neighbour on a shortest path, or kNoRank. Cables go before the management network.
  Rank next_rank(Rank destination) const;
  /// Whether a rank has lost a link, or can no longer be reached by cable.
  bool is_troubled(Rank rank) const { return paths().to[rank].troubled; }
  /// Whether some ranks that have not left reach each other by cable only through one that has.
  bool is_needed() const;

 private:
  /// The bits of a link's faults. The first two have one bit for each end.
  static constexpr std::uint8_t kDown = 0b11, kSlow = 0b1100, kDeadRank = 16, kLeftOut = 32;

  struct RankState {
    bool left = false, dead = false;
  };
  struct Path {
    bool exists = false, by_cable = false, troubled = false;
    Rank next = kNoRank;  ///< It is found on first use.
  };
  /// What follows from the links' states. It is dropped when one of them changes.
  struct Paths {
    std::vector<Path> to;
    std::vector<LinkId> unusable, down;
    std::array<std::optional<planning::Group>, 2> graphs;  ///< With standby links, and without.
  };
  Paths& paths() const;
  void record(const Report& report);
  void note_changed_link();

  const Network* network_;
  const Rank self_;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Report> latest_;  ///< By subject and side.
  std::vector<std::uint8_t> faults_;                                  ///< By link.
  std::vector<RankState> ranks_;
  std::vector<Report> news_;
  bool changed_ = false, any_was_slow_ = false;
  mutable std::optional<Paths> paths_;
};

}  // namespace meshccl::channel
