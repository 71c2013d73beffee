// Makes the living members of a group agree on who is dead, however many die meanwhile.
//
// Each member tells all the others its view, and again whenever that grows. A view takes in every
// view that it hears, and nothing more is heard from a member that is in it. A member decides when
// all the members outside its view have told it that same view, or when one tells it a decision,
// which it passes on. Views only grow and a member that has decided tells no other, so two members
// that count each other as living cannot decide differently.
#pragma once

#include "lib/engine/members.hpp"
#include "lib/engine/operation.hpp"

namespace meshccl::engine {

struct Losses {
  MemberSet dead;
  MemberSet gone;  ///< Of the dead, these are known to have ended, rather than to be cut off.

  /// Whether `kept` members outnumber the rest that may still be running. Of the sides of a
  /// partition at most one can, whatever each of them knows.
  bool is_majority(std::size_t kept, std::size_t members) const {
    return 2 * kept > members - gone.count();
  }
  bool operator==(const Losses&) const = default;
};

class SurvivorAgreement {
 public:
  /// The id of `members` names this agreement, and no group.
  explicit SurvivorAgreement(Members members)
      : members_(std::move(members)), views_(members_.size()) {}

  void deliver(const FrameHeader& header, const std::byte* payload);
  /// Takes in what this rank has found for itself, and tells the others any news. True once
  /// decided.
  bool advance(const Losses& found);

  const Members& members() const { return members_; }
  const Losses& losses() const { return own_; }
  /// Names the living members that have not told this rank any view.
  std::string name_silent() const;

 private:
  void merge(const Losses& losses);

  Members members_;
  Losses own_;
  std::optional<Losses> told_;
  std::vector<std::optional<Losses>> views_;
  bool decided_ = false;
};

}  // namespace meshccl::engine
