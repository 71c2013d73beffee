#include "lib/os/shared_memory.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <meshccl/error.hpp>
#include <random>
#include <string>
#include <system_error>

#include "lib/os/platform.hpp"

namespace meshccl::os {
namespace {

[[noreturn]] void throw_sharing_error(const char* action) {
  const std::string cause = std::generic_category().message(errno);
  throw Error(ErrorCode::System,
              std::string("cannot ") + action + " shared memory: " + cause +
                  "; check the limits on memory and open files, or set MESHCCL_TRANSPORT=tcp");
}

/// The one-byte message that carries a descriptor.
struct DescriptorMessage {
  DescriptorMessage() {
    header.msg_iov = &data;
    header.msg_iovlen = 1;
    header.msg_control = control;
    header.msg_controllen = sizeof control;
  }
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) char control[CMSG_SPACE(sizeof(int))] = {};
  msghdr header{};
};

void await_descriptor(int socket, std::chrono::milliseconds limit) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + limit;
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - Clock::now()).count();
    pollfd entry{socket, POLLIN, 0};
    const int ready = ::poll(&entry, 1, static_cast<int>(std::clamp<long long>(left, 0, 1000)));
    if (ready > 0) return;
    if (ready < 0 && errno != EINTR) throw_sharing_error("wait for");
    if (left <= 0) {
      throw Error(ErrorCode::Timeout, "the peer offered no shared memory within " +
                                          std::to_string(limit.count()) +
                                          " ms; check that its process is running");
    }
  }
}

}  // namespace

Descriptor make_shared_memory(std::size_t bytes) {
#ifdef MESHCCL_LINUX
  Descriptor memory(::memfd_create("meshccl", MFD_CLOEXEC | MFD_ALLOW_SEALING));
#else
  const std::string name =
      "/mccl" + std::to_string(::getpid()) + "." + std::to_string(std::random_device()());
  Descriptor memory(::shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600));
  if (memory) ::shm_unlink(name.c_str());
#endif
  if (!memory) throw_sharing_error("create");
  if (::ftruncate(memory.get(), static_cast<off_t>(bytes)) != 0) throw_sharing_error("size");
#ifdef MESHCCL_LINUX
  // Memory that shrank under a mapping would raise SIGBUS in the peer.
  ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL);
#endif
  return memory;
}

void send_descriptor(int socket, int descriptor) {
  DescriptorMessage message;
  cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  rights->cmsg_level = SOL_SOCKET;
  rights->cmsg_type = SCM_RIGHTS;
  rights->cmsg_len = CMSG_LEN(sizeof descriptor);
  std::memcpy(CMSG_DATA(rights), &descriptor, sizeof descriptor);
  while (::sendmsg(socket, &message.header, MSG_NOSIGNAL) != 1) {
    if (errno != EINTR) throw_sharing_error("offer");
  }
}

Descriptor receive_descriptor(int socket, std::chrono::milliseconds limit) {
  await_descriptor(socket, limit);
  DescriptorMessage message;
#ifdef MSG_CMSG_CLOEXEC
  constexpr int kFlags = MSG_DONTWAIT | MSG_CMSG_CLOEXEC;
#else
  constexpr int kFlags = MSG_DONTWAIT;
#endif
  const auto received = ::recvmsg(socket, &message.header, kFlags);
  if (received < 0) throw_sharing_error("receive");
  if (received == 0) throw Error(ErrorCode::Remote, "the peer left before it shared its memory");
  const cmsghdr* rights = CMSG_FIRSTHDR(&message.header);
  if (rights == nullptr || rights->cmsg_level != SOL_SOCKET || rights->cmsg_type != SCM_RIGHTS ||
      rights->cmsg_len != CMSG_LEN(sizeof(int))) {
    throw Error(ErrorCode::System,
                "the peer's shared memory did not arrive; raise the limit on open files "
                "(ulimit -n)");
  }
  int descriptor = -1;
  std::memcpy(&descriptor, CMSG_DATA(rights), sizeof descriptor);
  ::fcntl(descriptor, F_SETFD, FD_CLOEXEC);
  return Descriptor(descriptor);
}

SharedMapping::SharedMapping(int descriptor, std::size_t bytes, [[maybe_unused]] bool resident)
    : bytes_(bytes) {
  struct stat status {};
  if (::fstat(descriptor, &status) != 0) throw_sharing_error("inspect");
  if (static_cast<std::size_t>(status.st_size) != bytes) {
    throw Error(ErrorCode::InvalidUsage, "the peer shared " + std::to_string(status.st_size) +
                                             " bytes of memory, not " + std::to_string(bytes) +
                                             "; run the same version of meshccl on every rank");
  }
  int flags = MAP_SHARED;
#ifdef MAP_POPULATE
  if (resident) flags |= MAP_POPULATE;
#endif
  void* address = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, flags, descriptor, 0);
  if (address == MAP_FAILED) throw_sharing_error("map");
  data_ = static_cast<std::byte*>(address);
}

SharedMapping::~SharedMapping() { ::munmap(data_, bytes_); }

}  // namespace meshccl::os
