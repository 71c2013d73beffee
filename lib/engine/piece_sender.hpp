// Moves the data of a send that its receiver has accepted, in pieces over all the routes to it.
#pragma once

#include <bit>

#include "lib/engine/activity.hpp"
#include "lib/engine/plan_cache.hpp"

namespace meshccl::engine {

/// How both ends cut a send. There are enough pieces that a relayed route fills quickly.
struct Pieces {
  explicit Pieces(std::size_t total)
      : bytes(total),
        each(std::clamp<std::size_t>(std::bit_ceil(total / 128), 32 << 10,
                                     transport::kMaxPayloadBytes)),
        count((total + each - 1) / each) {}
  std::size_t bytes_in(std::size_t piece) const { return std::min(each, bytes - piece * each); }

  std::size_t bytes, each, count;
};

class PieceSender final : public channel::Lender {
 public:
  /// Takes the pieces of a send to this rank itself, which pass through no channel.
  using Loopback = std::function<void(const FrameHeader&, const std::byte*)>;

  PieceSender(Operation& send, std::uint64_t offer, Members& members, Activity& activity)
      : send_(send), offer_(offer), members_(members), activity_(activity) {}

  /// Sends as many pieces as may be in flight, once `plans` has the routes. Returns whether
  /// any has arrived since the last call.
  bool advance(PlanCache& plans, const Loopback& loopback);
  bool is_complete() const { return arrived_ == pieces_.count; }
  bool has_lent() const { return sent_ > arrived_; }
  Operation& operation() const { return send_; }

 private:
  channel::Channel& choose_stripe();
  void on_returned(std::uint32_t piece) override;

  Operation& send_;
  const std::uint64_t offer_;
  Members& members_;
  Activity& activity_;
  const Pieces pieces_{send_.arguments.input_bytes};
  std::size_t sent_ = 0, arrived_ = 0, reported_ = 0;
  std::vector<Stripe> stripes_;
  std::vector<std::size_t> loads_;  ///< How many pieces each stripe has been given.
};

}  // namespace meshccl::engine
