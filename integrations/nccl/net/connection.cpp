#include "integrations/nccl/net/connection.hpp"

#include "integrations/nccl/net/abi.hpp"

namespace meshccl::nccl {

bool has_ended(Request& request) {
  try {
    return request.test();
  } catch (const Error&) {
    return true;
  }
}

Connection::Connection(std::shared_ptr<Communicator> group, bool sending, int peer)
    : sending_(sending),
      peer_(peer),
      group_(std::move(group)),
      peer_in_group_(sending ? group_->size() - 1 : 0) {}

Connection::Transfer* Connection::send(const void* data, std::size_t bytes, int tag) {
  if (bytes > kMaxMessageBytes) {
    throw Error(ErrorCode::Internal, "a message of " + std::to_string(bytes) +
                                         " bytes is past the 1 GiB that the device advertises");
  }
  const std::lock_guard lock(mutex_);
  Transfer* const transfer = take_transfer(kMaxRequests * kMaxReceiveBuffers);
  if (transfer == nullptr) return nullptr;
  const ConstBuffer buffer(data, bytes, DataType::Uint8);
  start(*transfer, Call::send(buffer, peer_in_group_, static_cast<std::uint32_t>(tag)), buffer);
  return transfer;
}

// Messages with one tag match in order, and a receive names one tag per buffer, so each send lands
// in the first receive that has room for its tag: NCCL's rule.
Connection::Transfer* Connection::receive(int buffers, void* const* data, const std::size_t* bytes,
                                          const int* tags) {
  if (buffers < 1 || buffers > kMaxReceiveBuffers) {
    throw Error(ErrorCode::Internal, "a receive takes 1 to " + std::to_string(kMaxReceiveBuffers) +
                                         " buffers, not " + std::to_string(buffers));
  }
  const std::lock_guard lock(mutex_);
  Transfer* const transfer = take_transfer(kMaxRequests);
  for (int i = 0; transfer != nullptr && i < buffers; ++i) {
    const Buffer buffer(data[i], bytes[i], DataType::Uint8);
    const auto tag = static_cast<std::uint32_t>(tags[i]);
    start(*transfer, Call::receive_at_most(buffer, peer_in_group_, tag), buffer);
  }
  return transfer;
}

bool Connection::test(Transfer& transfer, int* bytes) {
  const std::lock_guard lock(mutex_);
  require_open();
  if (transfer.count == 0) throw Error(ErrorCode::Internal, "the request was already done");
  for (; transfer.finished < transfer.count; ++transfer.finished) {
    if (!transfer.parts[transfer.finished].request.test()) return false;
  }
  for (int i = 0; i < transfer.count; ++i) {
    Transfer::Part& part = transfer.parts[i];
    if (bytes != nullptr)
      bytes[i] = static_cast<int>(sending_ ? part.buffer.count : part.request.count());
    part.request = {};
  }
  transfer.count = transfer.finished = 0;
  free_.push_back(&transfer);
  return true;
}

Connection::Region* Connection::add_region(const void* data, std::size_t bytes,
                                           std::shared_ptr<void> registration) {
  const auto* begin = static_cast<const std::byte*>(data);
  const std::lock_guard lock(mutex_);
  return &regions_.emplace_back(Region{begin, begin + bytes, std::move(registration)});
}

void Connection::remove_region(const void* region) {
  const std::lock_guard lock(mutex_);
  for (auto each = regions_.begin(); each != regions_.end(); ++each) {
    if (&*each != region) continue;
    cancel_within(&*each, "NCCL released a buffer while a message was in flight");
    regions_.erase(each);
    return;
  }
}

void Connection::close() noexcept {
  const std::lock_guard lock(mutex_);
  cancel_within(nullptr, "NCCL closed the connection while a message was in flight");
  for (Transfer& transfer : transfers_) transfer.parts = {};
  regions_.clear();
  group_.reset();
}

std::string Connection::description() const {
  return (sending_ ? "sending to rank " : "receiving from rank ") + std::to_string(peer_);
}

Connection::Transfer* Connection::take_transfer(int limit) {
  require_open();
  if (free_.empty()) {
    if (transfers_.size() < static_cast<std::size_t>(limit)) {
      return &transfers_.emplace_back(Transfer{this});
    }
    group_->check();
    return nullptr;
  }
  Transfer* const transfer = free_.back();
  free_.pop_back();
  return transfer;
}

/// A message that could not start would shift every later one, so it ends the connection.
void Connection::start(Transfer& transfer, const Call& call, ConstBuffer buffer) {
  try {
    transfer.parts[transfer.count] = {group_->start(call), buffer};
    ++transfer.count;
  } catch (const Error& error) {
    group_->abort(error.what());
    throw;
  }
}

/// A null `region` is all memory.
void Connection::cancel_within(const Region* region, const char* reason) {
  if (!group_) return;
  for (Transfer& transfer : transfers_) {
    for (int i = transfer.finished; i < transfer.count; ++i) {
      Transfer::Part& part = transfer.parts[i];
      const auto* begin = static_cast<const std::byte*>(part.buffer.data);
      const bool within =
          region == nullptr || (begin < region->end && begin + part.buffer.count > region->begin);
      if (within && !has_ended(part.request)) return group_->abort(reason);
    }
  }
}

void Connection::require_open() const {
  if (!group_) throw Error(ErrorCode::InvalidUsage, "the process is exiting");
}

}  // namespace meshccl::nccl
