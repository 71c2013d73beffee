// Room for frames that are still arriving, lent to a link only while it has one.
#pragma once

#include <memory>

#include "lib/transport/frame.hpp"

namespace meshccl::transport {

/// A rank may have hundreds of links, but few are in the middle of a frame at any moment. So all
/// links borrow from one pool, latest first, which also keeps the buffer in use in the cache.
/// Pages are touched only as bytes arrive. The pool goes with the last FrameBuffer.
class FrameBuffer {
 public:
  static constexpr std::size_t kBytes = 2 * kMaxPayloadBytes;

  FrameBuffer();
  FrameBuffer(const FrameBuffer&) = delete;
  FrameBuffer& operator=(const FrameBuffer&) = delete;
  ~FrameBuffer() { release(); }

  /// The buffer held, or else a borrowed one; page-aligned. Null if memory has run out.
  std::byte* acquire() { return data_ != nullptr ? data_ : borrow(); }
  std::byte* data() const { return data_; }
  void release();

 private:
  struct Pool;
  std::byte* borrow();

  std::shared_ptr<Pool> pool_;
  std::byte* data_ = nullptr;
};

}  // namespace meshccl::transport
