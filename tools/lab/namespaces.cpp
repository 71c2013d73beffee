#include "tools/lab/namespaces.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>
#ifdef __linux__
#include <sched.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#endif

#include <climits>
#include <csignal>
#include <meshccl/error.hpp>
#include <vector>

#include "lib/os/descriptor.hpp"
#include "tools/launch/pipes.hpp"
#include "tools/launch/process.hpp"

namespace meshccl::lab {

void write_file(const std::string& path, const std::string& text) {
  const os::Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0644));
  if (!file || ::write(file.get(), text.data(), text.size()) != static_cast<ssize_t>(text.size())) {
    launch::throw_errno("cannot write " + path);
  }
}

#ifdef __linux__
namespace {

[[noreturn]] void refuse_lab(const std::exception& cause) {
  throw Error(ErrorCode::System,
              fmt::format("this system does not allow a lab here ({}). Run it with sudo; or allow "
                          "user namespaces (on Ubuntu: sudo sysctl "
                          "kernel.apparmor_restrict_unprivileged_userns=0); or start the container "
                          "with --privileged. `meshccl run` needs none of these",
                          cause.what()));
}

void mount_new(const char* type, const char* target) {
  if (::mount(type, target, type, MS_NOSUID | MS_NODEV, nullptr) != 0) {
    launch::throw_errno(fmt::format("cannot mount {}", target));
  }
}

void unshare_lab() {
  constexpr int kKinds = CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWPID;
  const uid_t user = ::geteuid();
  const gid_t group = ::getegid();
  if (::unshare(kKinds) != 0) {
    if (::unshare(CLONE_NEWUSER | kKinds) != 0) launch::throw_errno("cannot make namespaces");
    write_file("/proc/self/setgroups", "deny");
    write_file("/proc/self/uid_map", fmt::format("0 {} 1", user));
    write_file("/proc/self/gid_map", fmt::format("0 {} 1", group));
  }
  if (::mount(nullptr, "/", nullptr, MS_REC | MS_PRIVATE, nullptr) != 0) {
    launch::throw_errno("cannot make mounts private");
  }
}

void mount_lab() {
  mount_new("proc", "/proc");
  mount_new("sysfs", "/sys");
  mount_new("tmpfs", "/run");
  ::mkdir("/run/netns", 0755);
  ::mkdir(kLabFolder.c_str(), 0755);
}

// A new process namespace applies only to children. Neither process returns, because exit handlers
// would find a /proc that is not theirs.
[[noreturn]] void run_as_child(const std::function<int()>& body) {
  launch::hold_signals();
  launch::Pipe lifeline;
  std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child < 0) launch::throw_errno("cannot start a process in the lab");
  if (child > 0) ::_exit(launch::wait_and_forward(child));

  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  lifeline.writing.reset();
  pollfd parent_gone{lifeline.reading.get(), POLLIN, 0};
  int status = 1;
  try {
    if (::poll(&parent_gone, 1, 0) == 0) status = body();
  } catch (const std::exception& error) {
    fmt::print(stderr, "meshccl lab: {}\n", error.what());
  }
  std::fflush(nullptr);
  ::_exit(status);
}

bool is_same_file(const std::string& a, const std::string& b) {
  struct stat first {};
  struct stat second {};
  return ::stat(a.c_str(), &first) == 0 && ::stat(b.c_str(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

// All are opened first, since /proc changes on the way. Joining mounts loses the working folder.
void join_namespaces(const std::string& process, std::initializer_list<const char*> kinds) {
  std::vector<os::Descriptor> spaces;
  for (const char* kind : kinds) {
    const std::string path = fmt::format("{}/ns/{}", process, kind);
    if (is_same_file(path, fmt::format("/proc/self/ns/{}", kind))) continue;
    spaces.emplace_back(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!spaces.back()) launch::throw_errno("cannot open " + path);
  }
  char folder[PATH_MAX];
  const bool has_folder = ::getcwd(folder, sizeof folder) != nullptr;
  for (const os::Descriptor& space : spaces) {
    if (::setns(space.get(), 0) != 0)
      launch::throw_errno("cannot join the namespaces of " + process);
  }
  if (has_folder && !is_same_file(folder, ".") && ::chdir(folder) != 0 && errno != EACCES) {
    fmt::print(stderr, "meshccl lab: {} is out of reach in the lab; working in /\n", folder);
  }
}

}  // namespace

void run_in_new_lab(const std::function<int()>& body) {
  try {
    unshare_lab();
  } catch (const Error& error) {
    refuse_lab(error);
  }
  run_as_child([&] {
    try {
      mount_lab();
    } catch (const Error& error) {
      refuse_lab(error);
    }
    return body();
  });
}

void run_in_lab_of(pid_t owner, const std::function<int()>& body) {
  const std::string process = fmt::format("/proc/{}", owner);
  if (::access((process + "/root" + kLabFolder).c_str(), F_OK) != 0) {
    launch::throw_errno(fmt::format("process {} is not a running `meshccl lab` of yours", owner));
  }
  join_namespaces(process, {"user", "net", "pid_for_children", "mnt"});
  run_as_child(body);
}

pid_t start_keeper(const std::string& host_name) {
  launch::Pipe ready;
  const pid_t keeper = ::fork();
  if (keeper < 0) launch::throw_errno("cannot start host " + host_name);
  if (keeper == 0) {
    const std::string name = host_name.substr(0, HOST_NAME_MAX);
    const bool made = ::unshare(CLONE_NEWNET | CLONE_NEWUTS | CLONE_NEWNS) == 0 &&
                      ::sethostname(name.data(), name.size()) == 0 &&
                      ::mount("sysfs", "/sys", "sysfs", MS_NOSUID | MS_NODEV, nullptr) == 0;
    const int failure = made ? 0 : errno;
    if (::write(ready.writing.get(), &failure, sizeof failure) < 0) ::_exit(1);
    for (;;) ::pause();
  }
  ready.writing.reset();
  int failure = ECHILD;
  if (::read(ready.reading.get(), &failure, sizeof failure) <= 0 || failure != 0) {
    errno = failure;
    launch::throw_errno("cannot make the namespaces of host " + host_name);
  }
  return keeper;
}

void enter_host(const std::string& keeper) { join_namespaces(keeper, {"net", "uts", "mnt"}); }

void with_network_of(const std::string& keeper, const std::function<void()>& action) {
  const os::Descriptor own(::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC));
  join_namespaces(keeper, {"net"});
  action();
  if (::setns(own.get(), 0) != 0) launch::throw_errno("cannot return to the lab's network");
}

void cover_file(const std::string& target, const std::string& file) {
  if (::mount(file.c_str(), target.c_str(), nullptr, MS_BIND, nullptr) != 0 && errno != ENOENT) {
    launch::throw_errno("cannot give the lab its own " + target);
  }
}

#else
namespace {

[[noreturn]] void needs_linux() {
  throw Error(ErrorCode::System, "a lab needs Linux; `meshccl run` starts ranks on any system");
}

}  // namespace

void run_in_new_lab(const std::function<int()>&) { needs_linux(); }
void run_in_lab_of(pid_t, const std::function<int()>&) { needs_linux(); }
pid_t start_keeper(const std::string&) { needs_linux(); }
void enter_host(const std::string&) { needs_linux(); }
void with_network_of(const std::string&, const std::function<void()>&) { needs_linux(); }
void cover_file(const std::string&, const std::string&) { needs_linux(); }
#endif

}  // namespace meshccl::lab
