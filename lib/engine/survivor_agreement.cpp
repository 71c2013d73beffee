#include "lib/engine/survivor_agreement.hpp"

namespace meshccl::engine {

void SurvivorAgreement::merge(const Losses& losses) {
  own_.dead |= losses.dead;
  own_.gone |= losses.gone;
}

void SurvivorAgreement::deliver(const FrameHeader& header, const std::byte* payload) {
  const int member = members_.member_of(header.source);
  if (decided_ || member < 0 || own_.dead[member] || header.kind != View::kKind ||
      header.length != sizeof(Losses)) {
    return;
  }
  Losses& theirs = views_[member].emplace();
  std::memcpy(static_cast<void*>(&theirs), payload, sizeof theirs);
  if (theirs.dead[members_.self()]) {
    // That member will hear nothing more from this one, so to each the other is dead.
    own_.dead.set(member);
  } else if (fields_of<View>(header).decided != 0) {
    own_ = theirs;
    decided_ = true;
  } else {
    merge(theirs);
  }
}

bool SurvivorAgreement::advance(const Losses& found) {
  if (!decided_) {
    merge(found);
    decided_ = true;
    for (int member = 0; member < members_.size(); ++member) {
      decided_ &= member == members_.self() || own_.dead[member] || views_[member] == own_;
    }
  }
  if (!decided_ && told_ == own_) return false;
  told_ = own_;
  // The dead are told too, in case they live.
  members_.send_to_others(View{members_.id(), decided_ ? 1U : 0U},
                          std::as_bytes(std::span(&own_, 1)));
  return decided_;
}

std::string SurvivorAgreement::name_silent() const {
  std::string names;
  for (int member = 0; member < members_.size(); ++member) {
    if (member == members_.self() || own_.dead[member] || views_[member]) continue;
    names += (names.empty() ? "" : ", ") + members_.name(member);
  }
  return names;
}

}  // namespace meshccl::engine
