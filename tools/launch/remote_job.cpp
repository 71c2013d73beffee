#include "tools/launch/remote_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <deque>
#include <filesystem>
#include <set>

#include "lib/control/codec.hpp"
#include "lib/control/settings.hpp"
#include "lib/os/host.hpp"
#include "tools/launch/labelled_output.hpp"
#include "tools/launch/login.hpp"
#include "tools/launch/variables.hpp"

namespace meshccl::launch {
namespace {

// For the other logins to fail too, so that one run names every host that needs attention.
constexpr std::chrono::seconds kLoginGrace{2};
// For the agents to report that their ranks have ended.
constexpr std::chrono::seconds kStopLimit{kSecondsToExit + 3};

// A background job that reads its terminal would be stopped.
bool may_read_stdin() {
  const pid_t foreground = ::tcgetpgrp(STDIN_FILENO);
  return foreground < 0 || foreground == ::getpgrp();
}

class Launcher {
 public:
  explicit Launcher(const RemoteJob& job)
      : job_(job),
        output_(STDOUT_FILENO, job.shows_labels),
        errors_(STDERR_FILENO, job.shows_labels),
        running_(job.hosts.size()) {
    for (const Placement& host : job.hosts) size_ += static_cast<int>(host.ranks.size());
  }

  int run() {
    take_stop_signal();
    os::reserve_open_files(3 * job_.hosts.size() + 8);
    for (const Placement& host : job_.hosts) logins_.emplace_back(host.login, job_.rsh);
    if (const std::optional<Root> root = meet_hosts()) start_ranks(*root);
    while (count_open() > 0) step();
    output_.end_line();
    errors_.end_line();
    // A pager may take its time, but not after Ctrl-C.
    for (flush(); !interrupted_ && !(output_.outlet().empty() && errors_.outlet().empty());) step();
    return status_;
  }

 private:
  struct Root {
    std::string address;
    int port = 0;
  };

  std::ptrdiff_t count_open() const {
    return std::count_if(logins_.begin(), logins_.end(),
                         [](const Login& login) { return login.is_open(); });
  }

  // Nothing if the job fails first. Only the hosts from `first` to before `end` are awaited.
  std::optional<std::vector<Message>> await_answers(std::size_t first, std::size_t end) {
    const auto is_settled = [&] {
      for (std::size_t host = first; host < end; ++host) {
        if (logins_[host].is_open() && !answers_.contains(host)) return false;
      }
      return true;
    };
    while (!stopping_ && !is_settled()) step();
    if (status_ != 0) {
      stop(SIGTERM);
      return std::nullopt;
    }
    std::vector<Message> answers;
    for (auto& entry : std::exchange(answers_, {})) answers.push_back(std::move(entry.second));
    return answers;
  }

  std::optional<Root> meet_hosts() {
    const auto hellos = await_answers(0, logins_.size());
    if (!hellos) return std::nullopt;
    const auto given = [&](const char* name) {
      return job_.exported.contains(name) ? value_in(job_.exported, name) : "";
    };
    const std::string port = given("MASTER_PORT");
    logins_.front().send(
        {Message::Kind::Listen,
         port.empty() ? 0 : control::parse_whole_number("MASTER_PORT", port, 1, 65533)});
    const auto listening = await_answers(0, 1);
    if (!listening) return std::nullopt;
    Root root{given("MASTER_ADDR"), listening->front().number};
    if (!root.address.empty()) return root;
    const auto is_first = [&](const Message& hello) {
      return hello.texts == hellos->front().texts;
    };
    if (std::all_of(hellos->begin(), hellos->end(), is_first)) return Root{"127.0.0.1", root.port};
    std::vector<std::string> addresses = listening->front().texts;
    if (std::count(addresses.begin(), addresses.end(), job_.first_address) > 0) {
      addresses.insert(addresses.begin(), job_.first_address);
    }
    root.address = choose_address(addresses, root.port);
    return status_ == 0 ? std::optional(root) : std::nullopt;
  }

  // The name that ssh knows the first host by may mean nothing to the others, so they try its
  // addresses. The best goes alone at first, since one that drops packets takes seconds to rule
  // out.
  std::string choose_address(const std::vector<std::string>& addresses, int port) {
    std::string best = "127.0.0.1", stranded = logins_.back().host();
    for (const std::size_t count : {std::size_t{1}, addresses.size()}) {
      if (addresses.empty()) break;
      std::vector<std::string> common(addresses.begin(), addresses.begin() + count);
      for (std::size_t host = 1; host < logins_.size(); ++host) {
        logins_[host].send({Message::Kind::Dial, port, common});
      }
      const auto answers = await_answers(1, logins_.size());
      if (!answers) return best;
      for (std::size_t host = 1; host < logins_.size() && !common.empty(); ++host) {
        const std::vector<std::string>& reached = (*answers)[host - 1].texts;
        best = common.front();
        stranded = logins_[host].host();
        std::erase_if(common, [&](const std::string& address) {
          return std::count(reached.begin(), reached.end(), address) == 0;
        });
      }
      if (!common.empty()) return common.front();
    }
    // Not an error: the command may be the one that mends the network.
    say(fmt::format(
        "no address of {0} is open to every host: {1} cannot connect to {2}, port {3}. Ranks will "
        "not meet until there is a route (`meshccl cables --routes`) and an open port (-x "
        "MASTER_PORT=N picks one)",
        logins_.front().host(), stranded, best, port));
    return best;
  }

  Environment variables_of(std::size_t host, std::size_t place, const Root& root) const {
    const std::vector<int>& ranks = job_.hosts[host].ranks;
    Environment variables =
        rank_environment(ranks[place], size_, static_cast<int>(place),
                         static_cast<int>(ranks.size()), root.address, root.port);
    overlay(variables, {{"GROUP_RANK", std::to_string(host)},
                        {"GROUP_WORLD_SIZE", std::to_string(job_.hosts.size())},
                        {"ROLE_RANK", std::to_string(ranks[place])},
                        {"ROLE_WORLD_SIZE", std::to_string(size_)},
                        {"MESHCCL_TOKEN", token_},
                        // Python would keep its output back, since it goes into a pipe.
                        {"PYTHONUNBUFFERED", "1"},
                        // Only this host's ranks would inherit these from an outer job.
                        {"MESHCCL_SIZE", std::nullopt},
                        {"TORCHELASTIC_RUN_ID", std::nullopt}});
    overlay(variables, inherited_settings());
    if (job_.stand_ins.nccl) overlay(variables, nccl_job_variables(root.address, root.port, size_));
    overlay(variables, job_.exported);
    return variables;
  }

  void start_ranks(const Root& root) {
    for (std::size_t host = 0; host < logins_.size(); ++host) {
      Order order{job_.command, std::filesystem::current_path(), job_.stand_ins};
      // The agent puts its own path in place of that name.
      std::error_code absent;
      if (std::filesystem::equivalent(order.command.front(), own_program(), absent)) {
        order.command.front() = "meshccl";
      }
      for (const int rank : job_.hosts[host].ranks) {
        Order::Rank entry{rank};
        for (const auto& [name, value] : variables_of(host, order.ranks.size(), root)) {
          entry.variables.push_back(value ? name + "=" + *value : name);
        }
        order.ranks.push_back(std::move(entry));
        running_[host].insert(rank);
      }
      logins_[host].send({Message::Kind::Start, 0, {control::encode(order)}});
    }
    started_ = wants_input_ = true;
  }

  void flush() {
    for (Login& login : logins_) login.flush();
    output_.flush();
    errors_.flush();
  }

  // Sleeps until there is something to do, and does it.
  void step() {
    flush();
    const bool reads = stopping_ || !(output_.outlet().full() || errors_.outlet().full());
    const bool reads_stdin = wants_input_ && may_read_stdin();
    os::Waiter waiter;
    watch_signals(waiter);
    for (const Login& login : logins_) login.watch(waiter, reads);
    output_.watch(waiter);
    errors_.watch(waiter);
    if (reads_stdin) waiter.watch(STDIN_FILENO);
    waiter.until(os::deadline_in(std::chrono::seconds(1)));
    waiter.until(alarm_);
    waiter.wait();

    if (const int number = take_stop_signal()) {
      interrupted_ = true;
      fail(128 + number);
      stop(number);
    }
    if (output_.outlet().broken() && !stopping_) {
      fail(128 + SIGPIPE);
      stop(SIGTERM);
    }
    if (reads_stdin && may_read_stdin()) pass_input();
    for (std::size_t host = 0; reads && host < logins_.size(); ++host) {
      for (Message& message : logins_[host].receive()) hear(host, std::move(message));
    }
    if (os::has_passed(alarm_)) on_alarm();
    flush();
  }

  void pass_input() {
    const std::optional<std::string> bytes = read_available(STDIN_FILENO);
    if (bytes && bytes->empty()) return;
    wants_input_ = false;
    Message message{Message::Kind::Input};
    if (bytes) message.texts = {*bytes};
    logins_.front().send(message);
  }

  void hear(std::size_t host, Message message) {
    const std::string& name = logins_[host].host();
    const std::string label = fmt::format("[{}] ", message.number);
    switch (message.kind) {
      case Message::Kind::Output:
        return output_.add(label, message.texts.at(0));
      case Message::Kind::Errors:
        return errors_.add(label, message.texts.at(0));
      case Message::Kind::Consumed:
        wants_input_ = true;
        return;
      case Message::Kind::Warning:
        return say(name + ": " + message.texts.at(0));
      case Message::Kind::Failed:
        if (!std::exchange(running_[host], {}).empty() || !started_) {
          if (!interrupted_) say(name + ": " + message.texts.at(0));
        }
        logins_[host].expect_end();
        return fail(1);
      case Message::Kind::Ended:
        output_.release(label);
        errors_.release(label);
        if (running_[host].erase(message.number) == 0) return;
        if (running_[host].empty()) logins_[host].expect_end();
        if (message.status == 0 || stopping_) return;
        say(fmt::format("rank {} on {} {}", message.number, name, describe_end(message.status)));
        return fail(shell_status(message.status));
      default:
        answers_[host] = std::move(message);
    }
  }

  void say(const std::string& text) { errors_.add("", "meshccl: " + text + "\n"); }

  void fail(int status) {
    if (status_ != 0) return;
    status_ = status;
    if (!started_) {
      alarm_ = os::deadline_in(kLoginGrace);
    } else if (!job_.policy.keep_going) {
      alarm_ = os::deadline_in(std::chrono::seconds(job_.policy.grace_seconds));
    }
  }

  void on_alarm() {
    alarm_ = os::Deadline::max();
    std::size_t running = 0;
    for (std::size_t host = 0; host < logins_.size(); ++host) {
      running += running_[host].size();
      if (!stopping_) continue;
      if (!running_[host].empty()) {
        say(fmt::format(
            "{} has not confirmed that its ranks have ended; it ends them itself within "
            "{} s of losing the launcher",
            logins_[host].host(), kSilenceLimit.count()));
      }
      logins_[host].close();
    }
    if (!stopping_ && running > 0 && job_.policy.grace_seconds > 0) {
      say(fmt::format("stopping the {} still running; --keep-going would wait for them", running));
    }
    stop(SIGTERM);
  }

  void stop(int number) {
    if (std::exchange(stopping_, true)) return;
    wants_input_ = false;
    for (Login& login : logins_) {
      started_ ? login.send({Message::Kind::Stop, number}) : login.close();
    }
    alarm_ = os::deadline_in(kStopLimit);
  }

  const RemoteJob& job_;
  const std::string token_ = fresh_token();
  int size_ = 0;
  LabelledOutput output_, errors_;
  std::deque<Login> logins_;
  std::vector<std::set<int>> running_;      ///< By host.
  std::map<std::size_t, Message> answers_;  ///< By host, to the question that is open.
  /// When to stop the job after a failure or, once it is stopping, to stop waiting for that.
  os::Deadline alarm_ = os::Deadline::max();
  int status_ = 0;
  bool started_ = false, stopping_ = false, interrupted_ = false, wants_input_ = false;
};

}  // namespace

int run_remote_job(const RemoteJob& job) { return Launcher(job).run(); }

}  // namespace meshccl::launch
