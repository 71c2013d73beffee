#include "tools/launch/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/ioctl.h>
#include <sys/prctl.h>
#endif
#ifdef __APPLE__
#include <mach-o/dyld.h>
#endif

#include <cerrno>
#include <climits>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>
#include <meshccl/error.hpp>

#include "lib/os/descriptor.hpp"
#include "tools/launch/pipes.hpp"

namespace meshccl::launch {
namespace {

sigset_t launcher_signals() {
  sigset_t set;
  sigemptyset(&set);
  for (const int number : {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP, SIGQUIT}) {
    sigaddset(&set, number);
  }
  struct sigaction hangup {};
  ::sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler == SIG_IGN) sigdelset(&set, SIGHUP);  // Started under nohup.
  return set;
}

int next_signal() {
  const sigset_t set = launcher_signals();
  int number = 0;
  sigwait(&set, &number);
  return number;
}

std::string read_to_end(int fd) {
  std::string text;
  char block[4096];
  for (ssize_t got = 0; (got = ::read(fd, block, sizeof block)) > 0;) text.append(block, got);
  return text;
}

// Returns once the child has become the program, and throws if it could not.
pid_t spawn(const Process& process, const std::function<void()>& attach,
            [[maybe_unused]] int orphan_signal = SIGKILL) {
  Pipe report;
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) throw_errno("cannot start " + process.label);
  if (child == 0) {
    try {
#ifdef __linux__
      ::prctl(PR_SET_PDEATHSIG, orphan_signal);
#endif
      attach();
      become(process);
    } catch (const std::exception& error) {
      dprintf(report.writing.get(), "%s", error.what());
    }
    ::_exit(127);
  }
  report.writing.reset();
  const std::string failure = read_to_end(report.reading.get());
  if (failure.empty()) return child;
  ::waitpid(child, nullptr, 0);
  throw Error(ErrorCode::System, failure);
}

// Linux shares a core among sessions first, and a rank that yields gives way readily only within
// its own. So there the child keeps the session and gives up the terminal, whose job control would
// stop it when it reads.
void leave_process_group() {
#ifdef __linux__
  const os::Descriptor terminal(::open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  const bool detached = terminal ? ::ioctl(terminal.get(), TIOCNOTTY) == 0 : errno == ENXIO;
  if (detached && ::setpgid(0, 0) == 0) return;
#endif
  ::setsid();
}

// A process's name may hold anything, but it ends at the last parenthesis.
std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  std::error_code absent;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", absent)) {
    const os::Descriptor file(::open((entry.path() / "stat").c_str(), O_RDONLY | O_CLOEXEC));
    const std::string line = read_to_end(file.get());
    const std::size_t parent = line.rfind(") ") + std::strlen(") S ");
    if (parent < line.size() && std::atoi(&line[parent]) == ::getpid()) {
      if (const pid_t child = std::atoi(line.c_str()); child > 0) children.push_back(child);
    }
  }
  return children;
}

class Supervisor {
 public:
  explicit Supervisor(const FailurePolicy& policy) : policy_(policy) {}
  Supervisor(const Supervisor&) = delete;
  ~Supervisor() {
    ::alarm(0);
    signal_all(SIGKILL);
  }

  pid_t start(const Process& process) {
    const bool gets_stdin = running_.empty();
    const pid_t child = spawn(process, [&] {
      leave_process_group();
      if (!gets_stdin) ::dup2(::open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    });
    running_[child] = process.label;
    return child;
  }

  int wait() {
    for (reap(); !running_.empty(); reap()) {
      const int number = next_signal();
      if (number == SIGALRM) {
        on_alarm();
      } else if (number != SIGCHLD) {
        if (status_ == 0) status_ = 128 + number;
        stop(number);
      }
    }
    return status_;
  }

 private:
  void signal_all(int number) const {
    for (const auto& entry : running_) ::kill(-entry.first, number);
  }

  void stop(int number) {
    if (std::exchange(stopping_, true)) return;
    signal_all(number);
    signal_all(SIGCONT);
    ::alarm(kSecondsToExit);
  }

  void on_alarm() {
    if (stopping_) return signal_all(SIGKILL);
    fmt::print(stderr, "meshccl: stopping the {} still running; --keep-going would wait for them\n",
               running_.size());
    stop(SIGTERM);
  }

  void reap() {
    int wait_status = 0;
    for (pid_t child = 0; (child = ::waitpid(-1, &wait_status, WNOHANG)) > 0;) {
      const auto entry = running_.extract(child);
      if (entry.empty()) continue;  // An orphan, when this is a lab's first process.
      ::kill(-child, SIGKILL);
      if (wait_status == 0 || stopping_) continue;
      fmt::print(stderr, "meshccl: {} {}\n", entry.mapped(), describe_end(wait_status));
      if (status_ != 0) continue;
      status_ = shell_status(wait_status);
      if (policy_.keep_going) continue;
      if (policy_.grace_seconds == 0) stop(SIGTERM);
      if (policy_.grace_seconds > 0) ::alarm(policy_.grace_seconds);
    }
  }

  FailurePolicy policy_;
  std::map<pid_t, std::string> running_;
  int status_ = 0;
  bool stopping_ = false;
};

}  // namespace

void throw_errno(const std::string& what) {
  throw Error(ErrorCode::System, fmt::format("{}: {}", what, std::strerror(errno)));
}

int shell_status(int wait_status) {
  return WIFSIGNALED(wait_status) ? 128 + WTERMSIG(wait_status) : WEXITSTATUS(wait_status);
}

std::string describe_end(int wait_status) {
  if (!WIFSIGNALED(wait_status)) {
    return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  }
  const int number = WTERMSIG(wait_status);
  return fmt::format("was killed by signal {} ({})", number, ::strsignal(number));
}

std::string own_program() {
#ifdef __APPLE__
  char path[PATH_MAX] = "";
  std::uint32_t size = sizeof path;
  ::_NSGetExecutablePath(path, &size);
  return std::filesystem::canonical(path);
#else
  return std::filesystem::read_symlink("/proc/self/exe");
#endif
}

pid_t start_apart(const Process& process, const std::array<int, 3>& streams, int orphan_signal) {
  const auto attach = [&] {
    leave_process_group();
    for (int fd = 0; fd < 3; ++fd) ::dup2(streams[fd], fd);
  };
  return spawn(process, attach, orphan_signal);
}

void adopt_orphans() {
#ifdef __linux__
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
#endif
}

void kill_orphans() {
  for (bool any = true; any;) {
    any = false;
    for (const pid_t child : own_children()) {
      // One that sudo has started may be beyond reach.
      if (::kill(child, SIGKILL) == 0) any = ::waitpid(child, nullptr, 0) == child || any;
    }
  }
}

void become(const Process& process) {
  if (process.prepare) process.prepare();
  for (const auto& [name, value] : process.environment) {
    value ? ::setenv(name.c_str(), value->c_str(), 1) : ::unsetenv(name.c_str());
  }
  std::vector<char*> words;
  words.reserve(process.command.size() + 1);
  for (const std::string& word : process.command) words.push_back(const_cast<char*>(word.c_str()));
  words.push_back(nullptr);
  const sigset_t held = launcher_signals();
  ::sigprocmask(SIG_UNBLOCK, &held, nullptr);
  ::execvp(words[0], words.data());
  throw_errno(fmt::format("cannot run \"{}\"", words[0]));
}

void run_tool(const Process& process, const std::string& input) {
  // Files, since a pipe could fill in either direction.
  const auto close = [](std::FILE* file) { std::fclose(file); };
  const std::unique_ptr<std::FILE, decltype(close)> in(std::tmpfile()), out(std::tmpfile());
  if (!in || !out || std::fputs(input.c_str(), in.get()) < 0 || std::fflush(in.get()) != 0) {
    throw_errno("cannot write a temporary file");
  }
  std::rewind(in.get());
  const pid_t child = spawn(process, [&] {
    ::dup2(fileno(in.get()), STDIN_FILENO);
    ::dup2(fileno(out.get()), STDOUT_FILENO);
    ::dup2(fileno(out.get()), STDERR_FILENO);
  });
  int wait_status = 0;
  ::waitpid(child, &wait_status, 0);
  if (wait_status == 0) return;
  ::lseek(fileno(out.get()), 0, SEEK_SET);
  throw Error(ErrorCode::System, fmt::format("{} {}:\n{}", process.label, describe_end(wait_status),
                                             read_to_end(fileno(out.get()))));
}

void hold_signals() {
  std::signal(SIGCHLD, SIG_DFL);  // An inherited SIG_IGN would discard the children's statuses.
  const sigset_t held = launcher_signals();
  ::sigprocmask(SIG_BLOCK, &held, nullptr);
}

int wait_and_forward(pid_t child) {
  int wait_status = 0;
  while (::waitpid(child, &wait_status, WNOHANG) == 0) {
    const int number = next_signal();
    if (number != SIGCHLD) ::kill(child, number);
  }
  return shell_status(wait_status);
}

Environment rank_environment(int rank, int size, int local_rank, int local_size,
                             const std::string& address, int port) {
  return {{"RANK", std::to_string(rank)},
          {"WORLD_SIZE", std::to_string(size)},
          {"LOCAL_RANK", std::to_string(local_rank)},
          {"LOCAL_WORLD_SIZE", std::to_string(local_size)},
          {"MASTER_ADDR", address},
          {"MASTER_PORT", std::to_string(port)},
          // These would describe an outer job.
          {"MESHCCL_ROOT", std::nullopt},
          {"TORCHELASTIC_USE_AGENT_STORE", std::nullopt}};
}

void FailurePolicy::add_arguments(std::vector<tools::Argument>& arguments) {
  arguments.push_back(
      {"--grace", &grace_seconds, "Seconds that the others may go on once one rank has failed"});
  arguments.push_back({"--keep-going", &keep_going, "Never stop the others when one rank fails"});
}

void FailurePolicy::check() const {
  if (grace_seconds < 0)
    throw Error(ErrorCode::InvalidArgument, "--grace must be 0 or more seconds");
}

int run_job(const std::vector<Process>& processes, const FailurePolicy& policy,
            const std::function<void(std::size_t, pid_t)>& on_start) {
  policy.check();
  hold_signals();
  Supervisor supervisor(policy);
  for (std::size_t i = 0; i < processes.size(); ++i) {
    const pid_t child = supervisor.start(processes[i]);
    if (on_start) on_start(i, child);
  }
  return supervisor.wait();
}

}  // namespace meshccl::launch
