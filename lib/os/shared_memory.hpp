// Memory that two processes share through a descriptor. It has no name in any file system.
#pragma once

#include <chrono>
#include <cstddef>

#include "lib/os/descriptor.hpp"

namespace meshccl::os {

/// Zero-filled memory of a fixed size. Throws on failure, as does everything here.
Descriptor make_shared_memory(std::size_t bytes);

/// Passes a descriptor over a Unix stream socket, with one byte of data.
void send_descriptor(int socket, int descriptor);
Descriptor receive_descriptor(int socket, std::chrono::milliseconds limit);

/// Maps all of the memory behind a descriptor, which must be exactly `bytes` long.
class SharedMapping {
 public:
  /// `resident` takes the page faults now, where the system can, and not at first use.
  SharedMapping(int descriptor, std::size_t bytes, bool resident);
  SharedMapping(const SharedMapping&) = delete;
  SharedMapping& operator=(const SharedMapping&) = delete;
  ~SharedMapping();

  std::byte* data() const { return data_; }

 private:
  std::byte* data_;
  std::size_t bytes_;
};

}  // namespace meshccl::os
