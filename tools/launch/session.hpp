// What the launcher and the agent on each host say to each other, over the stdin and stdout of ssh.
// The job's command, variables and secret all go this way, so no shell reads them.
#pragma once

#include <chrono>

#include "tools/launch/pipes.hpp"
#include "tools/launch/variables.hpp"

namespace meshccl::launch {

/// The agent's first line. Its number changes whenever the messages do.
inline constexpr std::string_view kAgentGreeting = "meshccl-agent 1";
/// Each end gives up on the other after hearing nothing for this long.
inline constexpr std::chrono::seconds kSilenceLimit{20};

struct Message {
  enum class Kind : std::uint8_t {
    Heartbeat,
    // To the agent.
    Listen,  ///< Open port `number`, or any free one if that is 0, and answer with Listening.
    Dial,    ///< Call port `number` at the addresses in `texts`, and answer with Reached.
    Start,   ///< `texts` has an encoded Order.
    Input,   ///< `texts` has bytes for rank 0, or is empty at their end. Answered by Consumed.
    Stop,    ///< Send signal `number` to the ranks, and kill those that outlast it.
    // To the launcher.
    Hello,      ///< `texts` has the host's identity.
    Listening,  ///< On port `number`, at the addresses in `texts`, best first.
    Reached,    ///< `texts` has the addresses that answered.
    Consumed,
    Output,   ///< `texts` has bytes that rank `number` wrote to stdout.
    Errors,   ///< The same for stderr.
    Ended,    ///< Rank `number` has ended with `status`, as waitpid gives it.
    Warning,  ///< `texts` has a line for the user.
    Failed,   ///< The agent gives up, and `texts` says why.
  };
  Kind kind = Kind::Heartbeat;
  int number = 0;
  std::vector<std::string> texts = {};
  int status = 0;
};

/// The ranks that one host is to run. A variable is NAME=VALUE, or a bare NAME that is to be unset.
struct Order {
  struct Rank {
    int rank = 0;
    std::vector<std::string> variables = {};
  };
  std::vector<std::string> command;
  std::string folder;
  StandIns stand_ins;
  std::vector<Rank> ranks = {};
};

template <class Codec>
void fields(Codec& codec, Message& value) {
  codec(value.kind, value.number, value.texts, value.status);
}
template <class Codec>
void fields(Codec& codec, Order::Rank& value) {
  codec(value.rank, value.variables);
}
template <class Codec>
void fields(Codec& codec, Order& value) {
  codec(value.command, value.folder, value.stand_ins.nccl, value.stand_ins.mlx, value.ranks);
}

/// One end of the conversation. It does not own the descriptors.
class Session {
 public:
  /// `received` is what has been read from `in` already.
  Session(int in, int out, std::string received = {});

  void send(const Message& message);
  /// Writes what it can, and a heartbeat when one is due.
  void flush();
  /// The messages that have arrived, without heartbeats. Throws if they are malformed.
  std::vector<Message> receive();
  /// A caller that will not call receive() for now passes false.
  void watch(os::Waiter& waiter, bool reads = true) const;

  /// The other end has hung up, and all its messages have been returned.
  bool closed() const { return closed_; }
  /// Meaningful straight after receive().
  bool silent() const { return os::has_passed(heard_ + kSilenceLimit); }
  const Outlet& outlet() const { return outlet_; }

 private:
  int in_;
  Outlet outlet_;
  std::string received_;
  os::Deadline heard_, next_heartbeat_;
  bool closed_ = false;
};

}  // namespace meshccl::launch
