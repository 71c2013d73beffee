// Everything that differs between systems. linux*.cpp have it all for Linux. Elsewhere, and under
// MESHCCL_POSIX_ONLY, posix.cpp has it, but for the few calls that macos.cpp does better.
#pragma once

#include <string>
#include <vector>

#include "lib/os/descriptor.hpp"
#include "lib/os/host.hpp"
#include "lib/os/packet_counts.hpp"

#if defined(__linux__) && !defined(MESHCCL_POSIX_ONLY)
#define MESHCCL_LINUX 1
#endif

namespace meshccl::os {

/// Makes the socket send and receive through that device alone. False, with errno, if it cannot.
bool bind_to_device(int fd, int family, const std::string& device);
/// Whether sockets that are bound to different devices can share the wildcard address and a port.
bool devices_share_ports();
/// A datagram that is too large for the path is then lost, not split.
void forbid_fragments(int fd, int family);
/// Zeros if the system does not tell.
PacketCounts tcp_packet_counts(int socket);
/// The address of a Unix socket; it starts with a zero byte if it is not a file.
std::string local_socket_path(const std::string& tag);

/// Opens a non-blocking socket that gets a message whenever a network device or an address changes,
/// if the system has such a thing.
Descriptor open_interface_events();
/// The same, for a device of any kind that is added or removed.
Descriptor open_device_events();
/// Fills in what getifaddrs does not tell.
void add_interface_details(std::vector<Interface>& interfaces);
/// Its part for systems that tell by an ioctl whether a port has a cable, or is wireless.
void add_media_details(int socket, Interface& each);
/// Equal for processes that share a kernel.
std::string machine_identity();
std::string network_namespace_identity();
/// The processors that this thread may run on, ascending.
std::vector<int> usable_cpus();
/// How often this thread has lost its processor while it could have run; 0 if unknown.
long preemptions();
bool may_lock_any_memory();

/// What to give dlopen.
const char* verbs_library_name();
const char* fabric_library_name();

}  // namespace meshccl::os
