#include "tools/launch/login.hpp"

#include <fmt/format.h>
#include <meshccl/meshccl.h>
#include <sys/wait.h>

#include <csignal>
#include <meshccl/error.hpp>
#include <thread>

#include "lib/os/host.hpp"
#include "lib/os/shell.hpp"
#include "tools/launch/process.hpp"
#include "tools/report/report.hpp"
#include "topology/import/text.hpp"

namespace meshccl::launch {
namespace {

constexpr std::chrono::seconds kLoginLimit{30};
constexpr std::size_t kLongestComplaint = 2000;
constexpr std::string_view kPathMarker = "meshccl-path=";

// The login shell may be csh or fish, so it only has to start sh. The empty line ends whatever its
// start-up files have printed.
std::string start_of_agent() {
  return fmt::format(
      R"(exec sh -c 'm=$0; test -x "$m" || m=$(command -v meshccl); echo; echo "{}$m"; )"
      R"(test -n "$m" && "$m" --version && exec "$m" agent' {})",
      kPathMarker, os::shell_word(own_program()));
}

bool is_this_host(const std::string& host) {
  const os::IpAddress address = os::IpAddress::parse(host);
  return host == "localhost" || fold_case(host) == fold_case(os::host_name()) ||
         (address && os::find_owner(os::list_interfaces(), {address}) != nullptr);
}

std::vector<std::string> login_command(const std::string& host, const std::string& rsh) {
  if (!rsh.empty()) return {rsh, host, start_of_agent()};
  if (is_this_host(host)) return {"sh", "-c", start_of_agent()};
  // Many logins at once cannot share a terminal to ask for passwords.
  return {"ssh", "-T", "-o", "BatchMode=yes", "-o", "ConnectTimeout=10", host, start_of_agent()};
}

std::string own_version() {
  return fmt::format("meshccl {}.{}.{}", MESHCCL_MAJOR, MESHCCL_MINOR, MESHCCL_PATCH);
}

}  // namespace

Login::Login(std::string host, const std::string& rsh)
    : host_(std::move(host)), greeting_deadline_(os::deadline_in(kLoginLimit)) {
  const std::vector<std::string> command = login_command(host_, rsh);
  program_ = command.front();
  Pipe in, out, errors;
  // SIGTERM, since the child may be the agent itself, which has ranks to end.
  shell_ = start_apart({program_, command},
                       {in.reading.get(), out.writing.get(), errors.writing.get()}, SIGTERM);
  to_ = std::move(in.writing);
  from_ = std::move(out.reading);
  errors_ = std::move(errors.reading);
}

Login::~Login() { close(); }

void Login::close() {
  if (shell_ == 0) return;
  session_.reset();
  to_.reset();
  from_.reset();
  ::kill(-shell_, SIGTERM);
  const os::Deadline deadline = os::deadline_in(std::chrono::seconds(kSecondsToExit + 1));
  while (!wait_status_ && ::waitpid(shell_, nullptr, WNOHANG) == 0) {
    if (os::has_passed(deadline)) ::kill(-shell_, SIGKILL);
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  shell_ = 0;
}

void Login::read_complaints() {
  if (!errors_) return;
  const std::optional<std::string> bytes = read_available(errors_.get());
  if (!bytes) return errors_.reset();
  complaints_ += *bytes;
  if (complaints_.size() > kLongestComplaint) {
    complaints_.erase(0, complaints_.size() - kLongestComplaint);
  }
}

void Login::read_greeting() {
  const std::optional<std::string> bytes = read_available(from_.get());
  drained_ = !bytes;
  greeting_ += bytes.value_or("");
  for (std::size_t end = 0; (end = greeting_.find('\n')) != std::string::npos;) {
    const std::string line = greeting_.substr(0, end);
    greeting_.erase(0, end + 1);
    if (line.starts_with(kPathMarker)) {
      found_at_ = line.substr(kPathMarker.size());
    } else if (found_at_ && !found_version_) {
      found_version_ = line;
      if (line == own_version()) continue;
      throw Error(ErrorCode::InvalidUsage,
                  fmt::format("{} there is {}, and this is {}; install the same version on every "
                              "host",
                              *found_at_, report::one_line(line), own_version()));
    } else if (found_version_ && line == kAgentGreeting) {
      session_.emplace(from_.get(), to_.get(), std::move(greeting_));
      complaints_.clear();
      return;
    }
  }
}

std::string Login::explain_end(int wait_status) const {
  const std::string said = report::one_line(trim_blanks(complaints_));
  const std::string cause = fmt::format("{} {}{}{}", program_, describe_end(wait_status),
                                        said.empty() ? "" : ": ", trim_blanks(said));
  if (session_) return fmt::format("lost the connection ({})", cause);
  if (!found_at_) {
    return fmt::format("cannot log in ({}); `{} {} true` must work without asking anything", cause,
                       os::shell_word(program_), os::shell_word(host_));
  }
  if (found_at_->empty()) {
    return fmt::format("meshccl is neither at {} nor on PATH there; install it on every host",
                       own_program());
  }
  if (!found_version_) return fmt::format("{} does not run there ({})", *found_at_, cause);
  return fmt::format(
      "{} there cannot start ranks for this launcher ({}); install the same version on every host",
      *found_at_, cause);
}

std::vector<Message> Login::receive() {
  std::vector<Message> messages;
  if (!is_open()) return messages;
  const auto fail = [&](const std::string& cause) {
    if (!expects_end_) messages.push_back({Message::Kind::Failed, 0, {cause}});
    close();
  };
  if (int status = 0; !wait_status_ && ::waitpid(shell_, &status, WNOHANG) == shell_) {
    wait_status_ = status;
  }
  read_complaints();
  try {
    if (!session_) read_greeting();
    if (session_) {
      messages = session_->receive();
      drained_ = session_->closed();
    }
  } catch (const Error& error) {
    fail(error.what());
    return messages;
  }
  if (!messages.empty()) return messages;  // These may make the caller expect the end.
  // A shared connection of ssh may keep the pipe open after the ssh that used it has gone.
  pollfd unread{from_.get(), POLLIN, 0};
  if (wait_status_ && (drained_ || ::poll(&unread, 1, 0) == 0)) {
    fail(explain_end(*wait_status_));
  } else if (session_ && session_->silent()) {
    fail(fmt::format("lost the connection: nothing has come for {} s", kSilenceLimit.count()));
  } else if (!session_ && os::has_passed(greeting_deadline_)) {
    fail(fmt::format("{} has not started meshccl there after {} s; try `{} {} true`", program_,
                     kLoginLimit.count(), os::shell_word(program_), os::shell_word(host_)));
  }
  return messages;
}

void Login::send(const Message& message) {
  if (session_) session_->send(message);
}

void Login::flush() {
  if (session_) session_->flush();
}

void Login::watch(os::Waiter& waiter, bool reads) const {
  if (!is_open()) return;
  if (session_) session_->watch(waiter, reads);
  if (!reads) return;
  if (errors_) waiter.watch(errors_.get());
  if (wait_status_) waiter.until({});
  if (session_) return;
  if (!drained_) waiter.watch(from_.get());
  waiter.until(greeting_deadline_);
}

}  // namespace meshccl::launch
