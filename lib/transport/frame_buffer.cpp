#include "lib/transport/frame_buffer.hpp"

#include <sys/mman.h>

#include <cstring>
#include <mutex>
#include <utility>

namespace meshccl::transport {

/// A stack of free buffers, chained through their first bytes.
struct FrameBuffer::Pool {
  ~Pool() {
    while (std::byte* buffer = pop()) ::munmap(buffer, kBytes);
  }

  std::byte* pop() {
    const std::lock_guard lock(mutex);
    std::byte* buffer = top;
    if (buffer != nullptr) std::memcpy(&top, buffer, sizeof top);
    return buffer;
  }

  void push(std::byte* buffer) {
    const std::lock_guard lock(mutex);
    std::memcpy(buffer, &top, sizeof top);
    top = buffer;
  }

  std::mutex mutex;
  std::byte* top = nullptr;
};

FrameBuffer::FrameBuffer() {
  // Never destroyed, since a background thread may make a link while the process exits.
  static auto* const shared = new std::pair<std::mutex, std::weak_ptr<Pool>>;
  const std::lock_guard lock(shared->first);
  pool_ = shared->second.lock();
  if (!pool_) shared->second = pool_ = std::make_shared<Pool>();
}

std::byte* FrameBuffer::borrow() {
  data_ = pool_->pop();
  if (data_ == nullptr) {
    void* fresh = ::mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (fresh != MAP_FAILED) data_ = static_cast<std::byte*>(fresh);
  }
  return data_;
}

void FrameBuffer::release() {
  if (data_ != nullptr) pool_->push(std::exchange(data_, nullptr));
}

}  // namespace meshccl::transport
