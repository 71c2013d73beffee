// A link's two queue pairs, RC or UC, and the completion queue that they share.
#pragma once

#include <chrono>

#include "lib/transport/queue/protocol.hpp"
#include "lib/transport/verbs/discards.hpp"

namespace meshccl::transport {

class VerbsQueues final : public QueuePairs {
 public:
  /// Throws if the device's limits are too low for `layout`.
  VerbsQueues(std::shared_ptr<VerbsDevice> device, int port, const QueueLayout& layout,
              std::shared_ptr<Discards> discards);
  ~VerbsQueues() override;

  std::uint32_t number(Lane lane) const { return qps_[lane_index(lane)]->qp_num; }
  /// Whether the queues are as deep as `layout` needs. A device may grant less than it reports.
  bool can_hold(const QueueLayout& layout) const;
  /// Makes the lane ready to send. `path` has the address, the MTU, the peer's queue pair and both
  /// packet sequence numbers. Returns an errno value.
  int connect(Lane lane, ibv_qp_attr path);

  bool send(Lane lane, std::span<const MessagePiece> pieces, bool signal) override;
  bool write(const MessagePiece& piece, std::uint64_t address, std::uint64_t key,
             bool signal) override;
  void receive(Lane lane, std::uint32_t slot, const MessagePiece& piece) override;
  std::size_t reap(std::span<FilledSlot, kReapBatch> filled) override;
  int descriptor() const override { return can_wake_ ? channel_->fd : -1; }
  bool arm() override;
  void disarm() override;
  void shut() override;

 private:
  void create_pair(Lane lane, int port, ibv_qp_cap capacity);
  bool is_unsafe();
  bool reset_pairs();
  bool post(Lane lane, ibv_send_wr& request, bool signal);
  void report(const std::string& cause);
  void report(const ibv_wc& completion);

  std::shared_ptr<Discards> discards_;
  std::shared_ptr<VerbsDevice> device_;
  VerbsHandle<ibv_comp_channel> channel_;  ///< Null if the device has none.
  VerbsHandle<ibv_cq> cq_;
  std::array<VerbsHandle<ibv_qp>, 2> qps_;
  std::array<ibv_qp_cap, 2> granted_{};
  std::array<std::uint64_t, 2> posted_{};
  VerbsWatch watch_;
  bool is_shut_ = false;
  bool can_wake_ = false;  ///< The channel exists and works.
  // Without one: whether anything has completed since arm(), and when that last held.
  bool stirred_ = false;
  std::chrono::steady_clock::time_point last_stirred_;
};

}  // namespace meshccl::transport
