#include "lib/transport/fabric/queues.hpp"

#include <fmt/format.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include <algorithm>

namespace meshccl::transport {
namespace {

/// An operation's context is a number that is never zero: the lane, whether it is a send or a
/// receive, and then its number or its slot.
constexpr std::uintptr_t kContextBulk = 1, kContextReceive = 2, kContextSend = 4;
constexpr int kContextShift = 3;

void* memory_descriptor(const MessagePiece& piece) { return reinterpret_cast<void*>(piece.key); }
void* piece_start(const MessagePiece& piece) { return const_cast<std::byte*>(piece.data); }

}  // namespace

FabricQueues::FabricQueues(std::shared_ptr<FabricDomain> domain, const QueueLayout& layout)
    : domain_(std::move(domain)), receives_(layout[Lane::Small].slots) {
  const FabricApi& api = domain_->api();
  fi_eq_attr events{.wait_obj = FI_WAIT_UNSPEC};
  fid_eq* eq = nullptr;
  api.check(fi_eq_open(domain_->fabric(), &events, &eq, nullptr), "open an event queue");
  eq_.reset(eq);
  // Room for every operation, since the verbs provider cannot tell when the queue overruns.
  fi_cq_attr completions{.size = kLanes.size() * (kSendDepth + receives_) * 4,
                         .format = FI_CQ_FORMAT_MSG,
                         .wait_obj = FI_WAIT_FD};
  fid_cq* cq = nullptr;
  api.check(fi_cq_open(domain_->domain(), &completions, &cq, nullptr), "open a completion queue");
  cq_.reset(cq);
  api.check(fi_control(&cq->fid, FI_GETWAIT, &descriptor_), "give a descriptor to wait on");
  inline_bytes_ = 256;
}

fid_ep* FabricQueues::create(Lane lane, fi_info& info) {
  const FabricApi& api = domain_->api();
  if (info.rx_attr->size < receives_ || info.tx_attr->iov_limit < 2) {
    api.check(-FI_ENOSPC, "give an endpoint queues as large as a link needs");
  }
  // This also bounds the injected sends, whose completions only the provider sees.
  info.tx_attr->size = std::min<std::size_t>(info.tx_attr->size, std::size_t{2} * kSendDepth);
  inline_bytes_ = std::min<std::size_t>(inline_bytes_, info.tx_attr->inject_size);
  fid_ep* endpoint = nullptr;
  api.check(fi_endpoint(domain_->domain(), &info, &endpoint, nullptr), "create an endpoint");
  endpoints_[lane_index(lane)].reset(endpoint);
  api.check(fi_ep_bind(endpoint, &eq_->fid, 0), "bind an event queue");
  api.check(fi_ep_bind(endpoint, &cq_->fid, FI_TRANSMIT | FI_RECV), "bind a completion queue");
  api.check(fi_enable(endpoint), "enable an endpoint");
  return endpoint;
}

void* FabricQueues::next_context(Lane lane) const {
  const std::size_t index = lane_index(lane);
  return reinterpret_cast<void*>(posted_[index] << kContextShift | kContextSend | index);
}

bool FabricQueues::send(Lane lane, std::span<const MessagePiece> pieces, bool /*signal*/) {
  const MessagePiece &first = pieces.front(), &last = pieces.back();
  if (pieces.size() == 1 && first.bytes <= inline_bytes_) {
    return posted(lane, fi_inject(endpoint(lane), first.data, first.bytes, 0), true);
  }
  const std::array<iovec, 2> list{
      {{piece_start(first), first.bytes}, {piece_start(last), last.bytes}}};
  std::array<void*, 2> descriptors{memory_descriptor(first), memory_descriptor(last)};
  return posted(lane,
                fi_sendv(endpoint(lane), list.data(), descriptors.data(), pieces.size(), 0,
                         next_context(lane)),
                false);
}

bool FabricQueues::write(const MessagePiece& piece, std::uint64_t address, std::uint64_t key,
                         bool /*signal*/) {
  return posted(Lane::Bulk,
                fi_write(endpoint(Lane::Bulk), piece.data, piece.bytes, memory_descriptor(piece), 0,
                         address, key, next_context(Lane::Bulk)),
                false);
}

bool FabricQueues::posted(Lane lane, ssize_t result, bool done) {
  if (result != 0) {
    if (result != -FI_EAGAIN) report("cannot send", static_cast<int>(-result));
    return false;
  }
  const std::uint64_t number = posted_[lane_index(lane)]++;
  if (done) finish(lane, number);
  return true;
}

void FabricQueues::finish(Lane lane, std::uint64_t number) {
  std::uint64_t& done = done_[lane_index(lane)];
  std::uint64_t& finished = finished_[lane_index(lane)];
  for (done |= std::uint64_t{1} << (number - finished); (done & 1) != 0; done >>= 1) ++finished;
}

void FabricQueues::receive(Lane lane, std::uint32_t slot, const MessagePiece& piece) {
  const std::uintptr_t context =
      std::uintptr_t{slot} << kContextShift | kContextReceive | lane_index(lane);
  const ssize_t result = fi_recv(endpoint(lane), piece_start(piece), piece.bytes,
                                 memory_descriptor(piece), 0, reinterpret_cast<void*>(context));
  if (result != 0) report("cannot post a receive", static_cast<int>(-result));
}

std::size_t FabricQueues::reap(std::span<FilledSlot, kReapBatch> filled) {
  std::array<fi_cq_msg_entry, kReapBatch> entries;
  const ssize_t count = fi_cq_read(cq_.get(), entries.data(), entries.size());
  if (count == -FI_EAVAIL) {
    fi_cq_err_entry error{};
    if (fi_cq_readerr(cq_.get(), &error, 0) > 0) report("the connection failed", error.err);
  } else if (count < 0 && count != -FI_EAGAIN) {
    report("cannot read completions", static_cast<int>(-count));
  }
  std::size_t received = 0;
  for (ssize_t index = 0; index < count; ++index) {
    const auto context = reinterpret_cast<std::uintptr_t>(entries[index].op_context);
    const Lane lane = (context & kContextBulk) != 0 ? Lane::Bulk : Lane::Small;
    if ((context & kContextReceive) != 0) {
      filled[received++] = {lane, static_cast<std::uint32_t>(context >> kContextShift),
                            static_cast<std::uint32_t>(entries[index].len)};
    } else if ((context & kContextSend) != 0) {
      finish(lane, context >> kContextShift);
    }
  }
  return received;
}

void FabricQueues::report(const char* what, int error) {
  const char* const cause =
      error == FI_ECANCELED ? "the peer closed it or is gone" : domain_->api().strerror(error);
  break_off(fmt::format("libfabric on {}: {}: {}", domain_->name(), what, cause));
}

bool FabricQueues::arm() {
  fid* queue = &cq_->fid;
  return fi_trywait(domain_->fabric(), &queue, 1) == FI_SUCCESS;
}

void FabricQueues::shut() {
  for (auto& endpoint : endpoints_) endpoint.reset();
}

}  // namespace meshccl::transport
