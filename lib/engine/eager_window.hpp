// Limits how far a rank's eager calls may run ahead of their receivers, which must keep the frames.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace meshccl::engine {

class EagerWindow {
 public:
  /// The window counts whole calls: with bytes, a later call could spend what an earlier one needs.
  static constexpr std::uint64_t kCalls = 16;

  explicit EagerWindow(int members) : progress_(members) {}

  // Every frame of a call shows its receiver that the sender has reached that call.
  void note_heard(int member, std::uint64_t call) { raise(progress_[member].heard, call); }
  void note_told(int member, std::uint64_t call) { raise(progress_[member].told, call); }

  bool may_send(int member, std::uint64_t call) const {
    return call < progress_[member].heard + kCalls;
  }
  /// Whether the member has used half its window, as far as it knows, and so needs a Credit.
  bool owes_credit(int member, std::uint64_t call) const {
    return call + 1 >= progress_[member].told + kCalls / 2;
  }

 private:
  /// How many calls a member and this rank know each other to have reached.
  struct Progress {
    std::uint64_t heard = 0, told = 0;
  };
  static void raise(std::uint64_t& count, std::uint64_t call) { count = std::max(count, call + 1); }

  std::vector<Progress> progress_;
};

}  // namespace meshccl::engine
