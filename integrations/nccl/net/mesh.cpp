#include "integrations/nccl/net/mesh.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>

#include "integrations/nccl/net/abi.hpp"

namespace meshccl::nccl {
namespace {

/// NCCL calls accept just after it has swapped handles with the sender. If some rank is gone and
/// nobody has connected after this long, that rank was the sender.
constexpr auto kAcceptGrace = std::chrono::seconds(10);
constexpr const char* kListenerClosed = "NCCL closed the listener before it accepted";

struct Handle {
  std::uint64_t job, listener;
  std::int64_t rank;
};
static_assert(sizeof(Handle) <= kHandleBytes);

Buffer as_buffer(std::uint64_t& value) { return {&value, 1, DataType::Uint64}; }

}  // namespace

Mesh::Mesh(Communicator world)
    : world_(std::move(world)),
      rank_(world_.rank()),
      speed_mbps_(std::max(1, static_cast<int>(std::lround(world_.host_gbps() * 1000)))),
      peers_(static_cast<std::size_t>(world_.size())) {
  std::random_device random;
  job_ = std::uint64_t{random()} << 32 | random() | 1;
  world_.broadcast(as_buffer(job_), as_buffer(job_), 0);
  // NCCL posts receives long before their sends, and its callers keep their own watchdogs.
  world_.set_timeout(std::chrono::milliseconds(0));
  for (int other = 0; other < size(); ++other) {
    if (other == rank_) continue;
    Peer& peer = peers_[other];
    try {
      peer.from = world_.subgroup(std::array{other, rank_}, "nccl greetings");
      peer.to = world_.subgroup(std::array{rank_, other}, "nccl greetings");
      await_greeting(peer);
    } catch (const Error& error) {
      peer.gone = error.what();
    }
  }
}

Mesh::Listener* Mesh::listen(void* handle) {
  const std::lock_guard lock(mutex_);
  const Handle ours{job_, ++listeners_made_, rank_};
  std::memset(handle, 0, kHandleBytes);
  std::memcpy(handle, &ours, sizeof ours);
  return &listeners_.emplace(ours.listener, Listener{ours.listener}).first->second;
}

Connection* Mesh::connect(const void* handle) {
  Handle theirs{};
  std::memcpy(&theirs, handle, sizeof theirs);
  if (theirs.job != job_ || theirs.rank < 0 || theirs.rank >= size()) {
    throw Error(ErrorCode::InvalidUsage,
                "the peer is not in this meshccl job; give every process of an NCCL communicator "
                "the same NCCL_NET_PLUGIN and the same root");
  }
  const auto receiver = static_cast<int>(theirs.rank);
  const std::lock_guard lock(mutex_);
  require_joined();
  auto group = connection_group(rank_, receiver, theirs.listener);
  if (receiver == rank_) {
    const auto listener = listeners_.find(theirs.listener);
    if (listener == listeners_.end()) throw Error(ErrorCode::InvalidUsage, kListenerClosed);
    listener->second.callers.push_back({rank_, group});
  } else {
    Peer& peer = peers_[receiver];
    if (!peer.gone.empty()) throw Error(ErrorCode::Remote, peer.gone);
    while (!peer.sent.empty() && has_ended(peer.sent.front().request)) peer.sent.pop_front();
    Greeting& greeting = peer.sent.emplace_back(Greeting{theirs.listener});
    greeting.request = peer.to.start(Call::send(as_buffer(greeting.listener), 1));
  }
  return add_connection(std::move(group), true, receiver);
}

Connection* Mesh::accept(Listener& listener) {
  const std::lock_guard lock(mutex_);
  require_joined();
  for (int other = 0; other < size() && listener.callers.empty(); ++other) take_greetings(other);
  if (listener.callers.empty()) {
    give_up_if_forsaken(listener);
    return nullptr;
  }
  Listener::Caller caller = std::move(listener.callers.front());
  listener.callers.pop_front();
  listener.accepted = true;
  listener.in_doubt_since.reset();
  return add_connection(std::move(caller.group), false, caller.rank);
}

void Mesh::close(Listener* listener) {
  const std::lock_guard lock(mutex_);
  const auto closed = listeners_.extract(listener->id);
  if (!world_) return;
  for (const Listener::Caller& caller : listener->callers) caller.group->abort(kListenerClosed);
  if (listener->accepted || !listener->callers.empty()) return;
  // Any rank may hold the handle, and must not wait for ever on the connection that it makes.
  for (int other = 0; other < size(); ++other) {
    if (other != rank_ && peers_[other].gone.empty()) admit(other, listener->id);
  }
}

void Mesh::close(Connection* connection) {
  const std::lock_guard lock(mutex_);
  connections_.erase(connection);
}

std::shared_ptr<void> Mesh::register_memory(void* data, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  require_joined();
  return registrations_.share(data, bytes, [&] { return world_.register_memory(data, bytes); });
}

void Mesh::leave() {
  std::unique_lock lock(mutex_);
  for (const auto& entry : connections_) entry.second->close();
  for (auto& entry : listeners_) entry.second.callers.clear();
  const std::string reason = "the process of rank " + std::to_string(rank_) + " has exited";
  for (Peer& peer : peers_) {
    if (!peer.to) continue;
    peer.from.abort(reason);
    if (!peer.sent.empty() && !has_ended(peer.sent.back().request)) peer.to.abort(reason);
    peer.awaited.request = {};
    peer.sent.clear();
    peer.from = {};
    peer.to = {};
  }
  const Communicator last = std::move(world_);
  lock.unlock();
}

void Mesh::require_joined() const {
  if (!world_) throw Error(ErrorCode::InvalidUsage, "the process is exiting");
}

std::shared_ptr<Communicator> Mesh::connection_group(int sender, int receiver,
                                                     std::uint64_t listener) {
  const int ranks[] = {sender, receiver};
  return std::make_shared<Communicator>(world_.subgroup(
      std::span(ranks, sender == receiver ? 1 : 2), "nccl connection " + std::to_string(listener)));
}

void Mesh::await_greeting(Peer& peer) {
  peer.awaited.request = peer.from.start(Call::receive(as_buffer(peer.awaited.listener), 0));
}

void Mesh::take_greetings(int rank) {
  Peer& peer = peers_[rank];
  if (rank == rank_ || !peer.gone.empty()) return;
  try {
    while (peer.awaited.request.test()) {
      admit(rank, peer.awaited.listener);
      await_greeting(peer);
    }
  } catch (const Error& error) {
    peer.gone = error.what();
  }
}

/// Makes this end of a connection, and fails it if the listener has been closed.
void Mesh::admit(int rank, std::uint64_t listener) {
  auto group = connection_group(rank, rank_, listener);
  const auto found = listeners_.find(listener);
  if (found == listeners_.end()) return group->abort(kListenerClosed);
  found->second.callers.push_back({rank, std::move(group)});
}

void Mesh::give_up_if_forsaken(Listener& listener) {
  const auto gone = std::find_if(peers_.begin(), peers_.end(),
                                 [](const Peer& peer) { return !peer.gone.empty(); });
  if (gone == peers_.end()) return;
  const auto now = std::chrono::steady_clock::now();
  if (!listener.in_doubt_since) listener.in_doubt_since = now;
  if (now - *listener.in_doubt_since < kAcceptGrace) return;
  throw Error(ErrorCode::Remote, "nobody has connected, and rank " +
                                     std::to_string(gone - peers_.begin()) +
                                     " is gone: " + gone->gone);
}

Connection* Mesh::add_connection(std::shared_ptr<Communicator> group, bool sending, int peer) {
  auto connection = std::make_unique<Connection>(std::move(group), sending, peer);
  Connection* const key = connection.get();
  connections_.emplace(key, std::move(connection));
  return key;
}

}  // namespace meshccl::nccl
