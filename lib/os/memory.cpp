#include "lib/os/memory.hpp"

#include <sys/uio.h>
#include <unistd.h>

#include <cerrno>

namespace meshccl::os {

bool is_unreadable([[maybe_unused]] const void* address) {
#ifdef __linux__
  char byte = 0;
  const iovec to{&byte, 1}, from{const_cast<void*>(address), 1};
  return ::process_vm_readv(::getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
#else
  return false;
#endif
}

}  // namespace meshccl::os
