// A link's two connected endpoints, and the event and completion queues that they share.
#pragma once

#include <rdma/fi_endpoint.h>

#include "lib/transport/fabric/domain.hpp"
#include "lib/transport/queue/protocol.hpp"

namespace meshccl::transport {

class FabricQueues final : public QueuePairs {
 public:
  FabricQueues(std::shared_ptr<FabricDomain> domain, const QueueLayout& layout);

  fid_eq* events() const { return eq_.get(); }
  /// Null until create() has been called for the lane.
  fid_ep* endpoint(Lane lane) const { return endpoints_[lane_index(lane)].get(); }
  /// Makes the lane's endpoint, ready to connect or to accept.
  fid_ep* create(Lane lane, fi_info& info);

  bool send(Lane lane, std::span<const MessagePiece> pieces, bool signal) override;
  bool write(const MessagePiece& piece, std::uint64_t address, std::uint64_t key,
             bool signal) override;
  void receive(Lane lane, std::uint32_t slot, const MessagePiece& piece) override;
  std::size_t reap(std::span<FilledSlot, kReapBatch> filled) override;
  int descriptor() const override { return descriptor_; }
  bool arm() override;
  void disarm() override {}
  void shut() override;

 private:
  void* next_context(Lane lane) const;
  bool posted(Lane lane, ssize_t result, bool done);
  void finish(Lane lane, std::uint64_t number);
  void report(const char* what, int error);

  std::shared_ptr<FabricDomain> domain_;
  std::uint32_t receives_;  ///< The most that a lane posts.
  FabricHandle<fid_eq> eq_;
  FabricHandle<fid_cq> cq_;
  std::array<FabricHandle<fid_ep>, 2> endpoints_;
  int descriptor_ = -1;
  std::array<std::uint64_t, 2> posted_{};
  /// Completions may come in any order: bit n is for the nth post after the finished ones.
  std::array<std::uint64_t, 2> done_{};
  static_assert(kSendDepth <= 64);
};

}  // namespace meshccl::transport
