// Derives ids for what is made from a group, so that its members agree on them with no message.
#pragma once

#include <algorithm>
#include <map>

#include "lib/engine/frames.hpp"
#include "lib/engine/operation.hpp"

namespace meshccl::engine {

class Lineage {
 public:
  explicit Lineage(GroupId parent) : parent_(parent) {}

  /// Each use of a key gives a new id.
  GroupId child(std::uint64_t key) { return mix_hash(mix_hash(parent_, key), uses_[key]++); }

  /// The id also counts the earlier shrinks that kept all these members, since all took part in
  /// those. So members whose lists differed once meet again when they next give the same list.
  GroupId shrunk(const MemberSet& kept) {
    std::uint64_t key = mix_hash(
        kShrunk, std::count_if(shrinks_.begin(), shrinks_.end(),
                               [&](const MemberSet& earlier) { return (kept & ~earlier).none(); }));
    for (std::size_t member = 0; member < kept.size(); ++member) {
      if (kept[member]) key = mix_hash(key, member);
    }
    shrinks_.push_back(kept);
    return child(key);
  }
  /// Names the next pair of Shrunk frames between two members.
  GroupId shrunk_frames(int a, int b) {
    return child(mix_hash(mix_hash(kShrunkFrames, std::min(a, b)), std::max(a, b)));
  }
  GroupId survivor_agreement() { return child(kSurvivorAgreement); }

 private:
  enum Purpose : std::uint64_t {
    kShrunk = 1ULL << 40,
    kShrunkFrames = 2ULL << 40,
    kSurvivorAgreement
  };

  GroupId parent_;
  std::map<std::uint64_t, std::uint64_t> uses_;
  std::vector<MemberSet> shrinks_;
};

}  // namespace meshccl::engine
