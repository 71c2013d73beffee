// Devices, ports, GIDs, memory regions and asynchronous events.
#include <fnmatch.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sys/ioctl.h>
#include <sys/resource.h>

#include <algorithm>
#include <array>
#include <cstring>

#include "tests/fake_verbs/model.hpp"

#undef ibv_query_port
#undef ibv_reg_mr

namespace fake_verbs {
namespace {

// clang-format off
constexpr std::array<Profile, 4> kProfiles = {{
    // name       rc     uc     v1     ib     tb     inline sge depth  qps     regions  gids
    {"connectx7",  true,  true,  true,  false, false, 828,   30, 32768, 131072, 1 << 24, 255},
    {"e810",       true,  false, false, false, false, 101,   13, 4063,  4096,   1 << 22, 32},
    {"apple",      false, true,  false, false, true,  0,     1,  4095,  3,      100,     32},
    {"infiniband", true,  true,  false, true,  false, 0,     2,  16351, 65536,  1 << 19, 32},
}};
// clang-format on
constexpr std::uint32_t kRemoteKeyFlag = 1U << 31;

const Profile& chosen_profile() {
  const char* name = std::getenv("FAKE_VERBS_PROFILE");
  for (const Profile& profile : kProfiles) {
    if (name == nullptr || std::strcmp(name, profile.name) == 0) return profile;
  }
  violation(std::string("there is no profile ") + name);
  return kProfiles[0];
}

/// As Apple and udev do: en2 has rdma_en2, and enp1s0f0np0 has rocep1s0f0.
std::string device_name(const Profile& profile, const std::string& interface) {
  if (profile.thunderbolt) return "rdma_" + interface;
  const std::string path = interface.starts_with("en") ? interface.substr(2) : "_" + interface;
  return (profile.infiniband ? "ib" : "roce") + path.substr(0, path.find("np"));
}

Device& device_for(const Profile& profile, const std::string& interface) {
  for (Device& device : world().devices) {
    if (device.profile == &profile && device.interface == interface) return device;
  }
  Device& device = world().devices.emplace_back();
  device.profile = &profile;
  device.interface = interface;
  const int transport = profile.thunderbolt ? 100 : IBV_TRANSPORT_IB;
  std::memcpy(&device.transport_type, &transport, sizeof transport);
  device_name(profile, interface).copy(device.name, sizeof device.name - 1);
  if (const char* folder = std::getenv("FAKE_VERBS_SYSFS")) {
    std::string(folder).copy(device.ibdev_path, sizeof device.ibdev_path - 1);
  }
  return device;
}

int ask_interface(const std::string& interface, unsigned long question, ifreq& answer) {
  interface.copy(answer.ifr_name, sizeof answer.ifr_name - 1);
  const Descriptor probe(::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return ::ioctl(probe.get(), question, &answer);
}

std::vector<ibv_gid> addresses_of(const std::string& interface) {
  std::vector<ibv_gid> gids;
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) return gids;
  for (const ifaddrs* entry = list; entry; entry = entry->ifa_next) {
    if (entry->ifa_name != interface || !entry->ifa_addr) continue;
    ibv_gid gid{};
    if (entry->ifa_addr->sa_family == AF_INET) {
      gid.raw[10] = gid.raw[11] = 0xff;
      std::memcpy(&gid.raw[12], &reinterpret_cast<sockaddr_in*>(entry->ifa_addr)->sin_addr, 4);
      gids.push_back(gid);
    } else if (entry->ifa_addr->sa_family == AF_INET6) {
      std::memcpy(gid.raw, &reinterpret_cast<sockaddr_in6*>(entry->ifa_addr)->sin6_addr, 16);
      gids.insert(gids.begin(), gid);
    }
  }
  ::freeifaddrs(list);
  return gids;
}

bool within_memlock(std::size_t more) {
  rlimit limit{};
  ::getrlimit(RLIMIT_MEMLOCK, &limit);
  return !std::getenv("FAKE_VERBS_MEMLOCK") ||
         world().counters.pinned_bytes + more <= limit.rlim_cur;
}

bool is_active(const Device& device) {
  ifreq answer{};
  return !world().ports_down && ask_interface(device.interface, SIOCGIFFLAGS, answer) == 0 &&
         (answer.ifr_flags & IFF_RUNNING) != 0;
}

}  // namespace

bool refuses_all(ibv_context* context) {
  return context_of(context).profile().thunderbolt && !is_active(context_of(context).fake());
}

const char* macos_version() {
  const char* version = std::getenv("FAKE_VERBS_MACOS");
  return version ? version : "26.3";
}

std::uint16_t lid_of(const Device& device) {
  const std::vector<ibv_gid> gids = addresses_of(device.interface);
  return gids.empty() ? 0 : gids.back().raw[14] * 256 + gids.back().raw[15] + 1;
}

in6_addr address_of_lid(const Device& device, std::uint16_t lid) {
  in6_addr address{};
  std::memcpy(&address, addresses_of(device.interface).back().raw, sizeof address);
  address.s6_addr[14] = (lid - 1) / 256;
  address.s6_addr[15] = (lid - 1) % 256;
  return address;
}

std::vector<ibv_gid_entry> gid_table(const Context& context) {
  std::vector<ibv_gid_entry> table;
  std::uint32_t index = world().gid_shift;
  if (context.profile().infiniband) return {{.gid = {.global = {0x80fe, 1}}, .port_num = 1}};
  const std::uint32_t interface = ::if_nametoindex(context.fake().interface.c_str());
  for (const ibv_gid& gid : addresses_of(context.fake().interface)) {
    if (context.profile().roce_v1)
      table.push_back({gid, index++, 1, IBV_GID_TYPE_ROCE_V1, interface});
    table.push_back({gid, index++, 1, IBV_GID_TYPE_ROCE_V2, interface});
    ++index;  // An empty slot, so that a position in the list is not an index.
  }
  return table;
}

bool region_allows(const ibv_pd* pd, const ibv_sge& range, int access) {
  const bool remote = (access & IBV_ACCESS_REMOTE_WRITE) != 0;
  const auto found = world().regions.find(remote ? range.lkey ^ kRemoteKeyFlag : range.lkey);
  if (found == world().regions.end()) return false;
  const Region& region = *found->second;
  const auto start = reinterpret_cast<std::uintptr_t>(region.addr);
  return region.pd == pd && (region.access & access) == access && range.addr >= start &&
         range.addr + range.length <= start + region.length;
}

}  // namespace fake_verbs

using namespace fake_verbs;

// On a Mac this is in libSystem, where a search of the verbs library finds it.
extern "C" __attribute__((visibility("default"))) int sysctlbyname(const char* name, void* value,
                                                                   std::size_t* bytes,
                                                                   void* /*new_value*/,
                                                                   std::size_t /*new_bytes*/) {
  const std::size_t needed = std::strlen(macos_version()) + 1;
  if (std::strcmp(name, "kern.osproductversion") != 0 || *bytes < needed) return -1;
  std::memcpy(value, macos_version(), *bytes = needed);
  return 0;
}

ibv_fork_status ibv_is_fork_initialized() {
  const std::lock_guard lock(world().mutex);
  return world().fork_safe ? IBV_FORK_ENABLED : IBV_FORK_DISABLED;  // As on a kernel before 5.12.
}

int ibv_fork_init() {
  const std::lock_guard lock(world().mutex);
  world().fork_safe = true;
  return 0;
}

ibv_device** ibv_get_device_list(int* num_devices) {
  const std::lock_guard lock(world().mutex);
  const char* pattern = std::getenv("FAKE_VERBS_INTERFACES");
  std::vector<ibv_device*> found;
  struct if_nameindex* names = ::if_nameindex();
  for (const auto* entry = names; entry && entry->if_name; ++entry) {
    if (::fnmatch(pattern ? pattern : "lo", entry->if_name, FNM_EXTMATCH) == 0) {
      found.push_back(&device_for(chosen_profile(), entry->if_name));
    }
  }
  ::if_freenameindex(names);
  if (num_devices) *num_devices = static_cast<int>(found.size());
  auto* list = new ibv_device* [found.size() + 1] {};
  std::copy(found.begin(), found.end(), list);
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return device->name; }

ibv_context* ibv_open_device(ibv_device* device) {
  const std::lock_guard lock(world().mutex);
  if (std::getenv("FAKE_VERBS_DENIED")) return refuse<ibv_context>(EACCES);
  auto* context = new Context{};
  context->device = device;
  context->async.bell = make_bell();
  context->async_fd = context->profile().thunderbolt ? -1 : context->async.bell.get();
  install_queue_calls(context->ops);
  world().contexts.insert(context);
  return context;
}

int ibv_close_device(ibv_context* context) {
  const std::lock_guard lock(world().mutex);
  if (context_of(context).children != 0) return violation("a device was closed with objects left");
  world().contexts.erase(&context_of(context));
  delete &context_of(context);
  return 0;
}

int ibv_query_device(ibv_context* context, ibv_device_attr* device_attr) {
  const Profile& profile = context_of(context).profile();
  *device_attr = {};
  device_attr->max_qp = profile.max_qps;
  device_attr->max_qp_wr = profile.max_depth;
  device_attr->max_sge = profile.max_sge;
  device_attr->max_cqe = profile.max_depth * 4;
  device_attr->max_mr = profile.max_regions;
  device_attr->max_qp_rd_atom = device_attr->max_qp_init_rd_atom = profile.rc ? 16 : 0;
  device_attr->phys_port_cnt = 1;
  return 0;
}

int ibv_query_port(ibv_context* context, std::uint8_t port_num, _compat_ibv_port_attr* port_attr) {
  const std::lock_guard lock(world().mutex);
  if (port_num != 1) return EINVAL;
  const Device& device = context_of(context).fake();
  const Profile& profile = *device.profile;
  auto& port = *reinterpret_cast<ibv_port_attr*>(port_attr);
  port.state = is_active(device) ? IBV_PORT_ACTIVE : IBV_PORT_DOWN;
  world().counters.down_ports_seen += port.state == IBV_PORT_DOWN;
  ifreq answer{};
  ask_interface(device.interface, SIOCGIFMTU, answer);
  port.max_mtu = IBV_MTU_4096;
  port.active_mtu = answer.ifr_mtu >= 4200 || profile.thunderbolt ? IBV_MTU_4096 : IBV_MTU_1024;
  port.gid_tbl_len = profile.gids;
  port.max_msg_sz = profile.thunderbolt ? 4095 * 4096 : 1 << 30;
  port.lid = profile.infiniband || profile.thunderbolt ? lid_of(device) : 0;
  port.flags = std::getenv("FAKE_VERBS_VIRTUAL") ? IBV_QPF_GRH_REQUIRED : 0;
  // Eight lanes of 10 Gbit/s, or four of 25.
  port.active_width = profile.thunderbolt ? 4 : 2;
  port.active_speed = profile.thunderbolt ? 4 : 32;
  port.link_layer = profile.thunderbolt  ? 100
                    : profile.infiniband ? IBV_LINK_LAYER_INFINIBAND
                                         : IBV_LINK_LAYER_ETHERNET;
  return 0;
}

int ibv_query_gid(ibv_context* context, std::uint8_t port_num, int index, ibv_gid* gid) {
  const std::lock_guard lock(world().mutex);
  if (port_num != 1 || index >= context_of(context).profile().gids) return -1;
  *gid = {};
  for (const ibv_gid_entry& entry : gid_table(context_of(context))) {
    if (static_cast<int>(entry.gid_index) == index) *gid = entry.gid;
  }
  return 0;
}

ssize_t _ibv_query_gid_table(ibv_context* context, ibv_gid_entry* entries, size_t max_entries,
                             std::uint32_t flags, size_t entry_size) {
  const std::lock_guard lock(world().mutex);
  if (context_of(context).profile().thunderbolt) return -EOPNOTSUPP;
  const std::vector<ibv_gid_entry> table = gid_table(context_of(context));
  if (flags != 0 || entry_size != sizeof *entries || table.size() > max_entries) return -EINVAL;
  std::copy(table.begin(), table.end(), entries);
  return static_cast<ssize_t>(table.size());
}

ibv_pd* ibv_alloc_pd(ibv_context* context) {
  const std::lock_guard lock(world().mutex);
  Device& device = context_of(context).fake();
  if (refuses_all(context)) return refuse<ibv_pd>(ENXIO);
  if (device.profile->thunderbolt && device.domains == kAppleObjects) return refuse<ibv_pd>(ENOMEM);
  ++device.domains;
  ++context_of(context).children;
  return *world().domains.insert(new Domain{{context}}).first;
}

int ibv_dealloc_pd(ibv_pd* pd) {
  const std::lock_guard lock(world().mutex);
  auto* domain = static_cast<Domain*>(pd);
  if (domain->children != 0) return violation("a protection domain was freed while in use");
  // A cable in the lab can go at any moment, so only a test's own pull is held against the caller.
  if (world().ports_down && refuses_all(pd->context)) {
    return violation("freeing a protection domain hangs while the peer's device disappears");
  }
  --context_of(pd->context).fake().domains;
  --context_of(pd->context).children;
  world().domains.erase(domain);
  delete domain;
  return 0;
}

ibv_mr* ibv_reg_mr(ibv_pd* pd, void* addr, size_t length, int access) {
  const std::lock_guard lock(world().mutex);
  Device& device = context_of(pd->context).fake();
  if (!world().fork_safe) violation("memory was registered before ibv_fork_init");
  if ((access & IBV_ACCESS_REMOTE_WRITE) && !(access & IBV_ACCESS_LOCAL_WRITE)) {
    return refuse<ibv_mr>(violation("remote write access needs local write access"));
  }
  if (refuses_all(pd->context)) return refuse<ibv_mr>(ENXIO);
  if (device.profile->thunderbolt) {
    if (reinterpret_cast<std::uintptr_t>(addr) % ::sysconf(_SC_PAGESIZE) != 0) {
      return refuse<ibv_mr>(violation("a region is not page-aligned"));
    }
    if (!(access & IBV_ACCESS_REMOTE_WRITE)) return refuse<ibv_mr>(EINVAL);
  }
  if (device.regions == device.profile->max_regions || !within_memlock(length)) {
    return refuse<ibv_mr>(ENOMEM);
  }
  const std::uint32_t key = ++world().next_key;
  auto* region = new Region{{pd->context, pd, addr, length, 0, key, key | kRemoteKeyFlag}, access};
  world().regions[key] = region;
  ++device.regions;
  ++static_cast<Domain*>(pd)->children;
  ++world().counters.registrations;
  world().counters.pinned_bytes += length;
  return region;
}

ibv_mr* ibv_reg_mr_iova2(ibv_pd* pd, void* addr, size_t length, std::uint64_t iova,
                         unsigned access) {
  if (iova != reinterpret_cast<std::uintptr_t>(addr) ||
      context_of(pd->context).profile().thunderbolt)
    return refuse<ibv_mr>(EOPNOTSUPP);
  return ibv_reg_mr(pd, addr, length, static_cast<int>(access));
}

int ibv_dereg_mr(ibv_mr* mr) {
  const std::lock_guard lock(world().mutex);
  for (const QueuePair* qp : world().qps) {
    for (const ReceiveRequest& receive : qp->receives) {
      if (receive.memory.lkey == mr->lkey) return violation("a region was freed under a receive");
    }
  }
  world().regions.erase(mr->lkey);
  --context_of(mr->context).fake().regions;
  --static_cast<Domain*>(mr->pd)->children;
  world().counters.pinned_bytes -= mr->length;
  delete static_cast<Region*>(mr);
  return 0;
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  if (context_of(context).profile().thunderbolt) {
    errno = EOPNOTSUPP;
    return -1;
  }
  if (!take_ring(context->async_fd)) return -1;
  const std::lock_guard lock(world().mutex);
  auto& events = context_of(context).async.events;
  *event = events.front();
  events.pop_front();
  return 0;
}

/// Only events of a port or a device are raised, and nothing waits for those to be acknowledged.
void ibv_ack_async_event(ibv_async_event* /*event*/) {
  const std::lock_guard lock(world().mutex);
  ++world().counters.events_acknowledged;
}
