#include "lib/join/unique_id.hpp"

#include <fmt/format.h>
#include <sodium.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <map>

#include "lib/control/root.hpp"
#include "lib/join/launcher.hpp"
#include "lib/os/host.hpp"

namespace meshccl::join {
namespace {

constexpr std::array<std::uint8_t, 4> kIdFormat = {'m', 'c', 'l', 1};
// An id that names its root has this, and then HOST:PORT.
constexpr std::string_view kNamedRootFormat = "mcl@";
constexpr const char* kIdKeyInStore = "meshccl/unique-id";

struct IdContents {
  std::array<std::uint8_t, 4> format = kIdFormat;
  std::array<std::uint8_t, 16> secret{};
  std::uint64_t host = 0;
  std::uint16_t port = 0;
  std::vector<os::IpAddress> addresses;

  control::Secret key() const { return control::derive_secret({}, control::encode(secret)); }
};

template <class Codec>
void fields(Codec& codec, IdContents& value) {
  codec(value.format, value.secret, value.host, value.port, value.addresses);
}

// Lower is likelier to be the wired network that every host is on.
int management_order(const os::Interface& owner, const os::Subnet& subnet) {
  const os::IpAddress& ip = subnet.address;
  if (ip.is_scoped()) return 6;
  if (ip.version == 4 && ip.bytes[0] == 169 && ip.bytes[1] == 254) return 5;
  if (owner.loopback) return 1;  // Routed fabrics put each host's one address there.
  if (subnet.prefix + 2U >= ip.size() * 8 || owner.tunnel) return 4;
  if (owner.wireless) return 2;
  if (owner.default_route) return 0;
  return owner.kind == "bridge" ? 3 : 1;
}

using InterfaceFilter = std::function<bool(const std::string&)>;

std::vector<os::IpAddress> addresses_for_id(const InterfaceFilter& use) {
  std::multimap<int, os::IpAddress> ranked;
  std::string refused;
  bool chosen = !use;
  for (const os::Interface& owner : os::list_interfaces()) {
    if (!owner.loopback && (!owner.carrier || !owner.master.empty())) continue;
    if (owner.addresses.empty()) continue;
    if (use && !use(owner.name)) {
      refused += (refused.empty() ? "" : ", ") + owner.name;
      continue;
    }
    chosen = true;
    for (const os::Subnet& subnet : owner.addresses) {
      // Ranks on this host use loopback whatever the id holds.
      if (subnet.address.is_loopback() || (owner.loopback && subnet.address.is_scoped())) continue;
      ranked.emplace(management_order(owner, subnet), subnet.address);
    }
  }
  if (!chosen) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("no interface of {} that is up and has an address is chosen; choose "
                            "among {}",
                            os::host_name(), refused));
  }
  std::vector<os::IpAddress> addresses;
  addresses.reserve(ranked.size());
  for (const auto& entry : ranked) addresses.push_back(entry.second);
  return addresses;
}

// Addresses on one of this host's links come before those that need a router.
std::vector<os::SocketAddress> addresses_to_call(const IdContents& contents) {
  if (contents.host == control::short_digest(os::host_identity())) {
    return {{os::IpAddress::loopback(), contents.port}};
  }
  const std::vector<os::Interface> interfaces = os::list_interfaces();
  std::vector<os::SocketAddress> near, far;
  for (const os::IpAddress& ip : contents.addresses) {
    const std::size_t before = near.size();
    if (os::find_owner(interfaces, {ip}) != nullptr) continue;  // Every host's docker0, for one.
    for (const os::Interface& own : interfaces) {
      const bool on_link =
          std::any_of(own.addresses.begin(), own.addresses.end(),
                      [&](const os::Subnet& subnet) { return subnet.contains(ip); });
      if (on_link && own.carrier && (ip.is_scoped() || near.size() == before)) {
        near.push_back({ip, contents.port, ip.is_scoped() ? own.index : 0});
      }
    }
    if (near.size() == before && !ip.is_scoped()) far.push_back({ip, contents.port});
  }
  near.insert(near.end(), far.begin(), far.end());
  // Containers that share the host's network have all its addresses, under other host names.
  if (near.empty()) near.push_back({os::IpAddress::loopback(), contents.port});
  return near;
}

IdContents start_root(const InterfaceFilter& use) {
  const control::Settings settings = control::read_settings();
  os::Descriptor listener = os::listen_tcp({});
  if (!listener) {
    throw Error(ErrorCode::System, "cannot listen as the root: " + os::describe_errno(errno));
  }
  IdContents contents;
  std::copy_n(control::random_secret().begin(), contents.secret.size(), contents.secret.begin());
  contents.host = control::short_digest(os::host_identity());
  contents.port = os::local_address(listener.get()).port;
  contents.addresses = addresses_for_id(use);
  // An id has no destructor to join the thread. It owns all that it uses, and ends with the join.
  std::thread(control::serve_as_root,
              control::RootSetup{std::move(listener), {}, contents.key(), {settings.log}})
      .detach();
  return contents;
}

UniqueId id_of(IdContents contents) {
  UniqueId id;
  while (control::encode(contents).size() > id.bytes.size()) contents.addresses.pop_back();
  control::encode(contents).copy(id.bytes.data(), id.bytes.size());
  return id;
}

IdContents contents_of(std::string_view bytes) {
  try {
    auto contents = control::decode<IdContents>(bytes);
    control::Decoder::require(contents.format == kIdFormat && contents.port != 0);
    return contents;
  } catch (const Error&) {
    throw Error(ErrorCode::InvalidArgument,
                "this is not a unique id of this meshccl; create one on one rank and copy all 128 "
                "bytes to the others");
  }
}

// A launcher's store is at MASTER_ADDR, so this rank is known to reach that address. It goes first
// if it is the root's own. Otherwise it goes last, since it may still be forwarded to the root.
void add_master_address(std::vector<os::SocketAddress>& addresses, const IdContents& contents) {
  const std::string master = control::environment_text("MASTER_ADDR");
  if (master.empty() || contents.host == control::short_digest(os::host_identity())) return;
  std::string ignored;
  for (const os::SocketAddress& address : os::resolve(master, contents.port, ignored)) {
    if (address.ip.is_loopback()) continue;
    const bool is_roots =
        std::count(contents.addresses.begin(), contents.addresses.end(), address.ip) > 0;
    std::erase_if(addresses, [&](const os::SocketAddress& known) {
      return known.ip == address.ip && !known.ip.is_scoped();
    });
    addresses.insert(is_roots ? addresses.begin() : addresses.end(), address);
  }
}

}  // namespace

control::Invitation invitation_from_id(const UniqueId& id, int rank, int size) {
  check_rank_and_size(rank, size);
  const std::string_view text(id.bytes.data(), ::strnlen(id.bytes.data(), id.bytes.size()));
  if (text.starts_with(kNamedRootFormat)) {
    return invitation_at(parse_root(std::string(text.substr(kNamedRootFormat.size())), "the root"),
                         rank, size, control::read_settings().token);
  }
  const IdContents contents = contents_of({id.bytes.data(), id.bytes.size()});
  return {rank, size, contents.key(), {}, 0, addresses_to_call(contents)};
}

control::Invitation invitation_from_store(Store& store, int rank, int size) {
  check_rank_and_size(rank, size);
  if (size == 1) return {.rank = 0};
  // A store has room for all of the root's addresses. Some take only text, hence hexadecimal.
  IdContents contents;
  if (rank == 0) {
    contents = start_root({});
    const std::string bytes = control::encode(contents);
    std::string text(2 * bytes.size() + 1, '\0');
    store.set(kIdKeyInStore,
              ::sodium_bin2hex(text.data(), text.size(),
                               reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()));
  } else {
    const std::string text = store.get(kIdKeyInStore);
    std::string bytes(text.size() / 2, '\0');
    if (::sodium_hex2bin(reinterpret_cast<unsigned char*>(bytes.data()), bytes.size(), text.data(),
                         text.size(), nullptr, nullptr, nullptr) != 0) {
      bytes.clear();
    }
    contents = contents_of(bytes);
  }
  std::vector<os::SocketAddress> addresses = addresses_to_call(contents);
  add_master_address(addresses, contents);
  return {rank, size, contents.key(), {}, 0, std::move(addresses)};
}

}  // namespace meshccl::join

namespace meshccl {

UniqueId UniqueId::create() { return join::id_of(join::start_root({})); }

UniqueId UniqueId::create_on(const join::InterfaceFilter& use) {
  return join::id_of(join::start_root(use));
}

UniqueId UniqueId::at(const std::string& root) {
  join::parse_root(root, "the root");
  UniqueId id;
  const std::string text = std::string(join::kNamedRootFormat) + root;
  if (text.copy(id.bytes.data(), id.bytes.size()) < text.size()) {
    throw Error(ErrorCode::InvalidArgument,
                "the root's name is too long for a unique id; give its address");
  }
  return id;
}

}  // namespace meshccl
