// The memory in which large calls keep their windows of tiles.
#pragma once

#include <memory>
#include <vector>

#include "lib/os/log.hpp"
#include "lib/transport/connector.hpp"

namespace meshccl::engine {

struct Scratch {
  std::unique_ptr<std::byte[]> data;
  std::size_t bytes = 0;
  std::shared_ptr<void> registration;  ///< It is declared last, to be dropped before the memory.

  /// Keeps the memory if it is large enough. The contents are undefined.
  void reserve(std::size_t needed) {
    if (needed <= bytes) return;
    registration.reset();
    data.reset(new std::byte[needed]);
    bytes = needed;
  }
};

class ScratchPool {
 public:
  ScratchPool(transport::Connector& connector, os::Log log)
      : connector_(connector), log_(std::move(log)) {}

  Scratch take(std::size_t bytes);
  void give_back(Scratch scratch);
  int in_use() const { return in_use_; }
  /// Pinning scratch costs locked memory, and pays only once the caller registers its own.
  void start_registering() { registering_ = true; }

 private:
  transport::Connector& connector_;
  os::Log log_;
  std::vector<Scratch> spares_;
  int in_use_ = 0;
  bool registering_ = false;
};

}  // namespace meshccl::engine
