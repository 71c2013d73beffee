// The process's place in the meshccl job, and the making of NCCL's connections within it.
#pragma once

#include <chrono>
#include <map>
#include <optional>

#include "integrations/nccl/net/connection.hpp"
#include "integrations/nccl/net/registrations.hpp"

namespace meshccl::nccl {

/// NCCL does not tell a listener who will connect. So a handle names the listener, and the sender
/// makes the connection's subgroup at once and greets the listener's rank with that name. Greetings
/// travel in one subgroup per ordered pair of ranks, so that a death fails only what involves the
/// dead. Nothing here waits for another rank, but the constructor and leave(). Any thread may call.
class Mesh {
 public:
  struct Listener {
    struct Caller {
      int rank;
      std::shared_ptr<Communicator> group;
    };
    std::uint64_t id;
    std::deque<Caller> callers = {};
    bool accepted = false;
    /// When accept() first found nobody calling and some rank gone.
    std::optional<std::chrono::steady_clock::time_point> in_doubt_since = {};
  };

  explicit Mesh(Communicator world);

  int rank() const { return rank_; }
  int size() const { return static_cast<int>(peers_.size()); }
  int speed_mbps() const { return speed_mbps_; }

  /// Writes kHandleBytes to `handle`.
  Listener* listen(void* handle);
  Connection* connect(const void* handle);
  /// Null until a sender has connected.
  Connection* accept(Listener& listener);
  void close(Listener* listener);
  void close(Connection* connection);
  std::shared_ptr<void> register_memory(void* data, std::size_t bytes);

  /// At exit: closes everything, then relays for as long as the library does. What NCCL points to
  /// stays valid, since its threads may still be calling.
  void leave();

 private:
  struct Greeting {
    std::uint64_t listener = 0;
    Request request = {};
  };
  struct Peer {
    Communicator from, to;
    Greeting awaited;
    std::deque<Greeting> sent;
    std::string gone;  ///< Why nothing more will come from it.
  };

  void require_joined() const;
  std::shared_ptr<Communicator> connection_group(int sender, int receiver, std::uint64_t listener);
  void await_greeting(Peer& peer);
  void take_greetings(int rank);
  void admit(int rank, std::uint64_t listener);
  void give_up_if_forsaken(Listener& listener);
  Connection* add_connection(std::shared_ptr<Communicator> group, bool sending, int peer);

  std::mutex mutex_;  ///< Guards everything that changes.
  Communicator world_;
  const int rank_, speed_mbps_;
  std::uint64_t job_ = 0;  ///< Random, and the same on every rank.
  std::uint64_t listeners_made_ = 0;
  std::vector<Peer> peers_;  ///< By rank; this rank's own is unused.
  Registrations registrations_;
  std::map<std::uint64_t, Listener> listeners_;
  std::map<Connection*, std::unique_ptr<Connection>> connections_;
};

}  // namespace meshccl::nccl
