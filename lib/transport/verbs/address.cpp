#include "lib/transport/verbs/address.hpp"

#include <arpa/inet.h>
#include <dirent.h>
#include <fmt/format.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <cstdio>
#include <meshccl/error.hpp>

namespace meshccl::transport {
namespace {

constexpr std::array<std::uint8_t, 12> kIpv4GidPrefix = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};

/// No older Thunderbolt has RDMA.
constexpr std::uint64_t kThunderbolt5Speed = 80'000'000'000;

struct GidRow {
  VerbsSource source;
  std::string interface;  ///< Empty if the library does not say.
};

/// Without types or interfaces. Where an address is listed twice, v2 comes after v1.
std::vector<GidRow> plain_gids(const VerbsDevice& device, int port) {
  std::vector<GidRow> rows;
  for (int index = device.port(port).gid_tbl_len - 1; index >= 0; --index) {
    ibv_gid gid{};
    if (device.api().query_gid(device.context(), port, index, &gid) != 0) continue;
    if (gid.global.interface_id != 0) rows.push_back({{index, std::to_array(gid.raw)}, ""});
  }
  return rows;
}

/// The port's RoCE v2 GIDs whose interface this network namespace can see.
std::vector<GidRow> routable_gids(const VerbsDevice& device, int port) {
  if (!device.api().query_gid_table || device.thunderbolt()) return plain_gids(device, port);
  std::size_t capacity = 0;
  for (int number = 1; number <= device.limits().phys_port_cnt; ++number) {
    capacity += device.port(number).gid_tbl_len;
  }
  std::vector<ibv_gid_entry> entries(capacity);
  const ssize_t count = device.api().query_gid_table(device.context(), entries.data(), capacity, 0,
                                                     sizeof(ibv_gid_entry));
  if (count < 0) return plain_gids(device, port);
  entries.resize(count);

  std::vector<GidRow> rows;
  for (const ibv_gid_entry& entry : entries) {
    std::array<char, IF_NAMESIZE> name{};
    if (static_cast<int>(entry.port_num) == port && entry.gid_type == IBV_GID_TYPE_ROCE_V2 &&
        ::if_indextoname(entry.ndev_ifindex, name.data())) {
      rows.push_back(
          {{static_cast<int>(entry.gid_index), std::to_array(entry.gid.raw)}, name.data()});
    }
  }
  return rows;
}

/// For InfiniBand, and for a RoCE port that has no GID because it is down or has no address.
std::string interface_in_sysfs(const VerbsDevice& device, int port) {
  const std::string folder = std::string(device.context()->device->ibdev_path) + "/device/net/";
  DIR* listing = ::opendir(folder.c_str());
  if (!listing) return "";
  std::string found;
  while (const dirent* entry = ::readdir(listing)) {
    std::FILE* file = std::fopen((folder + entry->d_name + "/dev_port").c_str(), "r");
    if (!file) continue;
    // dev_port counts from zero, and on a device with one port it may count the card's ports.
    const bool match = std::fgetc(file) == '0' + port - 1 || device.limits().phys_port_cnt == 1;
    std::fclose(file);
    if (match && (found.empty() || entry->d_name < found)) found = entry->d_name;
  }
  ::closedir(listing);
  return found;
}

std::vector<std::string> interfaces_of(const VerbsDevice& device, int port) {
  // Apple names the device of en2 rdma_en2.
  if (device.thunderbolt()) return {device.name().substr(device.name().find('_') + 1)};
  std::vector<std::string> names;
  for (const GidRow& row : routable_gids(device, port)) {
    if (!row.interface.empty() && std::count(names.begin(), names.end(), row.interface) == 0) {
      names.push_back(row.interface);
    }
  }
  if (names.empty()) names.push_back(interface_in_sysfs(device, port));
  return names;
}

std::uint64_t reported_speed(const ibv_port_attr& port) {
  // Both fields have one bit set. Lanes run at SDR, DDR, QDR, FDR10, FDR, EDR, HDR or NDR.
  constexpr std::array<std::uint64_t, 5> kLaneCounts = {1, 4, 8, 12, 2};
  constexpr std::array<std::uint64_t, 8> kMegabits = {2500,  5000,  10000, 10000,
                                                      14000, 25000, 50000, 100000};
  const auto width = static_cast<std::size_t>(std::countr_zero(port.active_width));
  const auto speed = static_cast<std::size_t>(std::countr_zero(port.active_speed));
  if (width >= kLaneCounts.size() || speed >= kMegabits.size()) return 0;
  return kLaneCounts[width] * kMegabits[speed] * 1'000'000;
}

VerbsGid gid_of_address(const std::string& address) {
  const std::string text = address.substr(0, address.find('%'));
  VerbsGid gid{};
  if (::inet_pton(AF_INET6, text.c_str(), gid.data()) == 1) return gid;
  std::copy(kIpv4GidPrefix.begin(), kIpv4GidPrefix.end(), gid.begin());
  if (::inet_pton(AF_INET, text.c_str(), &gid[kIpv4GidPrefix.size()]) == 1) return gid;
  throw Error(ErrorCode::InvalidArgument, "'" + address + "' is not a numeric IP address");
}

}  // namespace

bool is_infiniband(const VerbsDevice& device, const ibv_port_attr& port) {
  return !device.thunderbolt() && (port.link_layer == IBV_LINK_LAYER_INFINIBAND ||
                                   port.link_layer == IBV_LINK_LAYER_UNSPECIFIED);
}

VerbsGid infiniband_gid(const VerbsDevice& device, int port) {
  ibv_gid gid{};
  if (device.api().query_gid(device.context(), port, 0, &gid) != 0) {
    device.refuse("read the port's GID", errno);
  }
  return std::to_array(gid.raw);
}

bool is_ipv4(const VerbsGid& gid) {
  return std::equal(kIpv4GidPrefix.begin(), kIpv4GidPrefix.end(), gid.begin());
}

std::string gid_text(const VerbsGid& gid) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  const bool ipv4 = is_ipv4(gid);
  ::inet_ntop(ipv4 ? AF_INET : AF_INET6, &gid[ipv4 ? kIpv4GidPrefix.size() : 0], text.data(),
              text.size());
  return text.data();
}

std::vector<RdmaPort> describe_ports(const VerbsDevice& device) {
  std::vector<RdmaPort> ports;
  for (int number = 1; number <= device.limits().phys_port_cnt; ++number) {
    const ibv_port_attr port = device.port(number);
    const std::uint64_t speed = reported_speed(port);
    for (std::string& interface : interfaces_of(device, number)) {
      ports.push_back({.device = device.name(),
                       .number = number,
                       .interface = std::move(interface),
                       .active = port.state == IBV_PORT_ACTIVE,
                       .infiniband = is_infiniband(device, port),
                       .send_only = device.send_only(),
                       .thunderbolt = device.thunderbolt(),
                       .speed = speed == 0 && device.thunderbolt() ? kThunderbolt5Speed : speed,
                       .mtu = 128 << port.active_mtu});
    }
  }
  return ports;
}

VerbsSource find_source(const VerbsDevice& device, int port, const EndpointRequest& request) {
  std::vector<GidRow> rows = routable_gids(device, port);
  const bool any_address = request.address.empty();
  const VerbsGid wanted = any_address ? VerbsGid{} : gid_of_address(request.address);
  std::erase_if(rows, [&](const GidRow& row) {
    const bool elsewhere =
        !row.interface.empty() && !request.interface.empty() && row.interface != request.interface;
    return elsewhere || (!any_address && row.source.gid != wanted);
  });
  if (rows.empty()) {
    throw Error(ErrorCode::System,
                fmt::format("{} port {} has no RoCE v2 GID for {} on {}; give the interface an IP "
                            "address, and in a container use the host's network (--network host)",
                            device.name(), port, any_address ? "any address" : request.address,
                            request.interface.empty() ? "any interface" : request.interface));
  }
  // With no address given, both ends take the link-local one, which needs no set-up.
  const auto local = std::find_if(rows.begin(), rows.end(), [](const GidRow& row) {
    return row.source.gid[0] == 0xfe && row.source.gid[1] == 0x80;
  });
  return (local == rows.end() ? rows.front() : *local).source;
}

}  // namespace meshccl::transport
