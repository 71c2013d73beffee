// Meetings of the ranks of a running job, by mail.
//
// The lowest rank that is present is the chair. It calls a meeting when some rank asks for one, and
// in each round collects every member's part and sends them all to each. A meeting ends early, on
// every member, if one of them dies, leaves or gives up.
#pragma once

#include <atomic>
#include <deque>

#include "lib/control/gathering.hpp"
#include "lib/os/waker.hpp"
#include "lib/runtime/mail.hpp"

namespace meshccl::join {

/// One thread calls, stop() aside.
class ChannelMeeting final : public control::Gathering {
 public:
  struct Letter {
    enum class Kind : std::uint8_t { Ask, Call, Part, Parts, GiveUp };
    Kind kind = Kind::Ask;
    std::uint64_t meeting = 0;
    std::vector<std::string> texts = {};
    std::vector<Rank> members = {};
    Rank from = 0;  ///< It is not sent.
  };

  ChannelMeeting(runtime::Mail& mail, Rank rank, int size, const control::Secret& job_key)
      : mail_(mail), rank_(rank), size_(size), job_key_(job_key) {}

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  const control::Secret& job_key() const override { return job_key_; }
  bool is_present(int rank) const override;
  bool is_chair() const { return members_.front() == rank_; }

  /// Asks for a meeting that begins after now. Ask again if none does, since the chair may be gone.
  void ask();
  /// Whether a meeting has begun. If not, wait as watch() says.
  bool begin();
  void watch(os::Waiter& waiter) const;
  /// Ends the present meeting for the others.
  void give_up(const std::string& cause);

  /// From any thread: wakes a waiter, and makes every round throw.
  void stop();
  bool is_stopped() const { return stopped_; }

 private:
  std::vector<std::string> swap_parts(const std::string& mine, control::Chore* chore) override;
  Letter await(std::span<const Rank> senders, control::Chore* chore);
  void collect();
  /// To the chair, or from the chair to all.
  void send(const Letter& letter);

  runtime::Mail& mail_;
  const Rank rank_;
  const int size_;
  const control::Secret job_key_;
  std::uint64_t meeting_ = 0;  ///< The number of the latest.
  std::vector<Rank> members_;
  bool asked_ = false;
  std::deque<Letter> inbox_;
  std::atomic<bool> stopped_ = false;
  os::Waker waker_;
};

template <class Codec>
void fields(Codec& codec, ChannelMeeting::Letter& value) {
  codec(value.kind, value.meeting, value.texts, value.members);
}

}  // namespace meshccl::join
