#pragma once

#include "lib/os/descriptor.hpp"

namespace meshccl::os {

/// Wakes a thread that sleeps in poll(2) on descriptor(). Any thread may call.
class Waker {
 public:
  Waker();
  int descriptor() const { return read_.get(); }
  void wake() const;
  void clear() const;

 private:
  Descriptor read_, write_;
};

}  // namespace meshccl::os
