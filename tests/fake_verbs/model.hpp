// The fake's objects. Each extends the public struct that the caller holds. One lock guards all.
#pragma once

#include <netinet/in.h>

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <optional>
#include <set>

#include "lib/os/descriptor.hpp"

#pragma GCC visibility push(default)
#include "tests/fake_verbs/fake_verbs.hpp"
#pragma GCC visibility pop

namespace fake_verbs {

using Clock = std::chrono::steady_clock;
using meshccl::os::Descriptor;

struct Profile {
  const char* name;
  bool rc, uc;
  bool roce_v1;  ///< Lists each address twice.
  bool infiniband, thunderbolt;
  std::uint32_t max_inline, max_sge, max_depth, max_qps, max_regions;
  int gids;
};

struct Device : ibv_device {
  const Profile* profile = nullptr;
  std::string interface;
  std::uint32_t qps = 0, regions = 0, domains = 0, cqs = 0;
};

/// Events behind a descriptor that is readable while there are any.
template <class Event>
struct EventQueue {
  Descriptor bell;
  std::deque<Event> events;
};

struct Context : ibv_context {
  Device& fake() const { return *static_cast<Device*>(device); }
  const Profile& profile() const { return *fake().profile; }

  EventQueue<ibv_async_event> async;
  int children = 0;  ///< Objects that must be destroyed first.
};

inline Context& context_of(ibv_context* context) { return *static_cast<Context*>(context); }

struct Domain : ibv_pd {
  int children = 0;
};

struct Region : ibv_mr {
  int access = 0;
};

struct CompletionQueue;
struct Channel : ibv_comp_channel {
  EventQueue<CompletionQueue*> queue;
};

struct QueuePair;
struct Completion {
  ibv_wc wc{};
  QueuePair* qp = nullptr;
  std::uint64_t number = 0;  ///< Of a send; zero for a receive.
  std::uint32_t depth = 0;   ///< That a receive took up.
};

struct CompletionQueue : ibv_cq {
  std::deque<Completion> entries;
  std::uint32_t committed = 0;  ///< The depth of all the queues that complete here.
  bool armed = false;
  unsigned unacknowledged = 0;
};

/// What precedes each message on the wire.
struct Packet {
  std::uint32_t write = 0, bytes = 0;
  std::uint64_t address = 0, key = 0;
};

struct SendRequest {
  std::uint64_t id = 0, number = 0;
  bool signalled = false, write = false;
  std::uint32_t depth = 1;
  /// Memory that must not change before a completion frees the request, and a hash of it.
  std::optional<ibv_sge> watched;
  std::size_t hash = 0;
  std::uint64_t wire_end = 0;  ///< Where it ends in the stream of outgoing bytes.
};

struct ReceiveRequest {
  std::uint64_t id = 0;
  ibv_sge memory{};
  std::uint32_t depth = 1;
};

struct QueuePair : ibv_qp {
  const Profile& profile() const { return context_of(context).profile(); }

  ibv_qp_cap cap{};
  bool signal_all = false, was_connected = false;
  ibv_qp_attr path{};
  unsigned access = 0;
  in6_addr source{}, destination{};

  std::deque<SendRequest> sends;  ///< Posted and not yet freed by a poll.
  std::uint64_t posted = 0, completed = 0;
  std::deque<ReceiveRequest> receives;
  std::uint32_t send_depth = 0, receive_depth = 0;  ///< In use.

  Descriptor listener, out, in;  ///< Acknowledgements flow back on `out` and `in`.
  bool greeted = false, peer_gone = false;
  std::string outgoing, incoming;
  std::uint64_t wire_sent = 0;
  Clock::time_point last_progress;
};

struct World {
  std::mutex mutex;
  std::deque<Device> devices;
  std::set<Context*> contexts;
  std::set<Domain*>
      domains;  ///< Those that a caller had to leave unfreed are no leak of the fake's.
  std::map<std::uint32_t, Region*> regions;  ///< By lkey.
  std::set<QueuePair*> qps;
  std::uint32_t next_key = 0;
  Counters counters;
  std::vector<std::string>* caught = nullptr;
  bool fork_safe = false, ports_down = false, apple_channels = false;
  bool resets_fail = false, destroys_held = false;
  std::condition_variable destroys_released;
  int gid_shift = 0;
  std::uint64_t uc_messages = 0, sabotage_at = 0;
  Sabotage sabotage = Sabotage::None;
  Descriptor wire_bell;  ///< Set once the wire thread runs.
};
World& world();

// The lock is held for all of these.

/// Reports a broken rule. Returns EINVAL, for the test that catches it.
int violation(const std::string& rule);
/// True if the region with this lkey belongs to `pd`, covers the range and allows `access`.
bool region_allows(const ibv_pd* pd, const ibv_sge& range, int access);
/// True of an Apple device whose port is down: it then refuses to make or change anything.
bool refuses_all(ibv_context* context);
/// Apple's limit of protection domains, and of completion queues.
constexpr std::uint32_t kAppleObjects = 6;
const char* macos_version();
std::vector<ibv_gid_entry> gid_table(const Context& context);
/// A port's LID stands for the low half of its interface's IPv4 address, which callers never see.
std::uint16_t lid_of(const Device& device);
in6_addr address_of_lid(const Device& device, std::uint16_t lid);
void install_queue_calls(ibv_context_ops& ops);
void push_completion(ibv_cq* cq, const Completion& completion);
/// Completes the oldest send that has not completed.
void complete_send(QueuePair& qp, ibv_wc_status status);
/// Puts the queue pair in the error state, and flushes it.
void stop(QueuePair& qp);

/// Opens the listener whose port is the queue pair's number.
void wire_open(QueuePair& qp);
void wire_connect(QueuePair& qp);
void wire_send(QueuePair& qp, const Packet& packet, std::string payload);
/// Makes the wire thread look at the queue pairs again.
void wire_changed();

Descriptor make_bell();
void ring(const Descriptor& bell);
/// Takes one ring, waiting for it unless the descriptor is non-blocking.
bool take_ring(int bell);

template <class Object>
Object* refuse(int error) {
  errno = error;
  return nullptr;
}

}  // namespace fake_verbs
