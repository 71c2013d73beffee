// meshccl agent: the process that `meshccl run --hosts` starts on each host. It runs that host's
// ranks, passes on their output, and ends them all if it loses the launcher.
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>
#include <filesystem>

#include "lib/control/codec.hpp"
#include "lib/os/host.hpp"
#include "tools/launch/root_address.hpp"
#include "tools/launch/session.hpp"
#include "tools/launch/variables.hpp"

namespace meshccl::launch {
namespace {

// A pipe holds at most this many reads' worth, unless a process that has escaped still writes.
constexpr int kLastReads = 16;

Environment environment_of(const Order::Rank& rank) {
  Environment environment;
  for (const std::string& text : rank.variables) {
    const std::size_t equals = text.find('=');
    environment[text.substr(0, equals)] =
        equals == std::string::npos ? std::nullopt : std::optional(text.substr(equals + 1));
  }
  return environment;
}

class Agent {
 public:
  int serve() {
    fmt::print("{}\n", kAgentGreeting);
    std::fflush(stdout);
    adopt_orphans();
    session_.send({Message::Kind::Hello, 0, {os::host_identity()}});
    for (session_.flush(); !is_done(); session_.flush()) {
      sleep();
      try {
        if (const int number = take_stop_signal()) {
          give_up(fmt::format("its meshccl was stopped by signal {}", number));
        }
        hear_launcher();
      } catch (const std::exception& error) {
        give_up(error.what());
      }
      if (os::has_passed(kill_at_)) {
        signal_ranks(SIGKILL);
        kill_at_ = os::Deadline::max();
      }
      feed_rank_zero();
      for (auto& entry : ranks_) {
        if (takes_output()) pass_output(entry.second);
      }
      reap();
    }
    return 0;
  }

 private:
  struct RunningRank {
    int rank = 0;
    std::array<os::Descriptor, 2> streams;  ///< Its stdout and stderr.
  };

  bool is_done() const {
    return (started_ || stopping_) && ranks_.empty() && (abandoned_ || session_.outlet().empty());
  }
  bool takes_output() const { return abandoned_ || !session_.outlet().full(); }

  void sleep() const {
    os::Waiter waiter;
    watch_signals(waiter);
    session_.watch(waiter, !abandoned_);
    if (input_) input_->watch(waiter);
    for (const auto& entry : ranks_) {
      for (const os::Descriptor& stream : entry.second.streams) {
        if (stream && takes_output()) waiter.watch(stream.get());
      }
    }
    waiter.until(kill_at_);
    waiter.wait();
  }

  void hear_launcher() {
    if (abandoned_) return;
    for (const Message& message : session_.receive()) obey(message);
    if (session_.closed() || session_.silent()) {
      give_up(fmt::format("it heard nothing from the launcher for {} s", kSilenceLimit.count()));
    }
  }

  void obey(const Message& message) {
    switch (message.kind) {
      case Message::Kind::Listen: {
        const int port = message.number != 0 ? message.number : choose_root_port();
        listener_ = os::listen_tcp({{}, static_cast<std::uint16_t>(port)});
        if (!listener_) throw_errno(fmt::format("cannot listen on port {}", port));
        return session_.send({Message::Kind::Listening, port, own_addresses()});
      }
      case Message::Kind::Dial:
        return session_.send(
            {Message::Kind::Reached, 0, reachable_addresses(message.texts, message.number)});
      case Message::Kind::Start:
        return start(control::decode<Order>(message.texts.at(0)));
      case Message::Kind::Input:
        owes_consumed_ = !message.texts.empty();
        input_ends_ = message.texts.empty();
        if (input_ && owes_consumed_) input_->add(message.texts.front());
        return;
      case Message::Kind::Stop:
        return stop(message.number);
      default:
        control::Decoder::require(false);
    }
  }

  void start(Order order) {
    if (stopping_) return;
    started_ = true;
    listener_.reset();
    os::reserve_open_files(2 * order.ranks.size() + 8);
    if (::chdir(order.folder.c_str()) != 0) {
      const std::string cause = os::describe_errno(errno);
      session_.send({Message::Kind::Warning,
                     0,
                     {fmt::format("cannot enter {} ({}), so its ranks start in {}", order.folder,
                                  cause, std::filesystem::current_path().string())}});
    }
    // A login with no terminal often has a shorter PATH than the user's shell.
    const std::filesystem::path own = own_program();
    if (order.command.at(0) == "meshccl") order.command[0] = own;
    for (const Order::Rank& rank : order.ranks) {
      Environment environment = environment_of(rank);
      const std::string path = value_in(environment, "PATH");
      environment["PATH"] =
          (path.empty() ? "/usr/bin:/bin" : path) + ":" + own.parent_path().string();
      environment["PWD"] = std::filesystem::current_path();
      load_stand_ins(order.stand_ins, environment);
      start_rank(rank.rank, {fmt::format("rank {}", rank.rank), order.command, environment});
    }
  }

  void start_rank(int rank, const Process& process) {
    Pipe in, out, errors;
    const pid_t child =
        start_apart(process, {in.reading.get(), out.writing.get(), errors.writing.get()}, SIGKILL);
    ranks_[child] = {rank, {std::move(out.reading), std::move(errors.reading)}};
    if (rank != 0) return;
    input_pipe_ = std::move(in.writing);
    input_.emplace(input_pipe_.get());
  }

  void feed_rank_zero() {
    if (!input_) return;
    input_->flush();
    if (!input_->empty()) return;
    if (input_ends_ || input_->broken()) {
      input_.reset();
      input_pipe_.reset();
    } else if (std::exchange(owes_consumed_, false)) {
      session_.send({Message::Kind::Consumed});
    }
  }

  // False if there was none.
  bool pass_output(RunningRank& rank) {
    bool passed = false;
    for (std::size_t i = 0; i < rank.streams.size(); ++i) {
      if (!rank.streams[i]) continue;
      const std::optional<std::string> bytes = read_available(rank.streams[i].get());
      if (!bytes) rank.streams[i].reset();
      if (!bytes || bytes->empty() || abandoned_) continue;
      session_.send({i == 0 ? Message::Kind::Output : Message::Kind::Errors, rank.rank, {*bytes}});
      passed = true;
    }
    return passed;
  }

  void reap() {
    int status = 0;
    for (pid_t child = 0; (child = ::waitpid(-1, &status, WNOHANG)) > 0;) {
      auto entry = ranks_.extract(child);
      if (entry.empty()) continue;
      ::kill(-child, SIGKILL);
      if (ranks_.empty()) kill_orphans();
      for (int reads = 0; reads < kLastReads && pass_output(entry.mapped());) ++reads;
      session_.send({Message::Kind::Ended, entry.mapped().rank, {}, status});
    }
  }

  void signal_ranks(int number) const {
    for (const auto& entry : ranks_) ::kill(-entry.first, number);
  }

  void stop(int number) {
    if (std::exchange(stopping_, true)) return;
    signal_ranks(number);
    signal_ranks(SIGCONT);
    kill_at_ = os::deadline_in(std::chrono::seconds(kSecondsToExit));
  }

  // The launcher may be gone, so nothing waits for it from here on.
  void give_up(const std::string& cause) {
    if (std::exchange(abandoned_, true)) return;
    session_.send({Message::Kind::Failed, 0, {cause}});
    stop(SIGTERM);
  }

  Session session_{STDIN_FILENO, STDOUT_FILENO};
  os::Descriptor listener_;  ///< Holds the root's port until the ranks start.
  std::map<pid_t, RunningRank> ranks_;
  os::Descriptor input_pipe_;
  std::optional<Outlet> input_;
  bool owes_consumed_ = false, input_ends_ = false;
  bool started_ = false, stopping_ = false, abandoned_ = false;
  os::Deadline kill_at_ = os::Deadline::max();
};

tools::Command make_agent_command() {
  return {"agent", "", {}, [] { return Agent().serve(); }};
}

const tools::Registration kAgentCommand(make_agent_command);

}  // namespace
}  // namespace meshccl::launch
