// Both ends of the handshake on real sockets, stepped from a poll loop.
#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "lib/control/handshake.hpp"
#include "lib/control/stream.hpp"

namespace meshccl::control {

struct Admission {
  MessageStream stream;
  std::string claim;
};

/// Accepts connections and lets through those that hold the key. No caller can make it wait.
class Gate {
 public:
  /// `turned_away` hears of callers that speak meshccl but belong elsewhere. There is room for
  /// `expected` of the job's own connections at once, however slowly they answer.
  Gate(const Secret& key, std::size_t expected, std::function<void(const std::string&)> turned_away)
      : key_(key), expected_(expected), turned_away_(std::move(turned_away)) {}

  void listen_on(os::Descriptor listener) { listeners_.push_back(std::move(listener)); }
  void stop_listening_on(int listener) {
    std::erase_if(listeners_, [&](const os::Descriptor& each) { return each.get() == listener; });
  }
  void add(os::Descriptor connected);
  void close();
  void watch(os::Waiter& waiter) const;
  std::vector<Admission> advance();

 private:
  struct Visitor {
    MessageStream stream;
    ListenerHandshake handshake;
    os::Deadline deadline;
  };
  /// True once the visitor is dealt with.
  bool examine(Visitor& visitor, std::vector<Admission>& admitted);
  bool evict_oldest();

  Secret key_;
  std::size_t expected_;
  std::function<void(const std::string&)> turned_away_;
  std::vector<os::Descriptor> listeners_;
  std::deque<Visitor> visitors_;  ///< Oldest first.
  os::Deadline paused_until_{};   ///< No accepting till then: descriptors ran out.
};

/// One outgoing connection, from connect(2) to the listener's proof.
class Caller {
 public:
  enum class State : std::uint8_t { Connecting, Challenged, Responded, Accepted, Failed };

  /// Reads errno if there is no socket.
  Caller(os::Descriptor socket, const Secret& key, const std::string& claim);

  void watch(os::Waiter& waiter) const;
  State advance();
  State state() const { return state_; }
  MessageStream take_stream() { return std::move(stream_); }

  /// After a failure: why; the errno if connecting failed; the result if the handshake did.
  const std::string& failure() const { return failure_; }
  int connect_error() const { return connect_error_; }
  std::optional<HandshakeResult> rejection() const { return rejection_; }

 private:
  void check_connected();
  void fail_to_connect(int error);
  void reject(HandshakeResult result);

  int connect_error_;  // First, to read errno before anything changes it.
  MessageStream stream_;
  CallerHandshake handshake_;
  State state_ = State::Connecting;
  std::string failure_;
  std::optional<HandshakeResult> rejection_;
};

}  // namespace meshccl::control
