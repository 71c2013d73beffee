// Starting other programs, and seeing a job's processes to their end. The caller has one thread.
#pragma once

#include <sys/types.h>

#include <array>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tools/command.hpp"

namespace meshccl::launch {

/// Changes to the environment; a name without a value is removed.
using Environment = std::map<std::string, std::optional<std::string>>;

struct Process {
  std::string label;  ///< For messages: "rank 3".
  std::vector<std::string> command;
  Environment environment = {};
  std::function<void()> prepare = {};  ///< Runs in the child, and may throw.
};

/// Between the signal that asks a process to stop, and SIGKILL.
inline constexpr unsigned kSecondsToExit = 2;

/// Throws an Error made of `what` and errno.
[[noreturn]] void throw_errno(const std::string& what);

/// A status from waitpid as a shell reports it: 128 + the signal for a process that was killed.
int shell_status(int wait_status);
/// The same in words: "exited with status 7".
std::string describe_end(int wait_status);

/// The path of the running meshccl.
std::string own_program();

/// Starts a process in a group of its own, with no terminal and with these as its stdin, stdout and
/// stderr. On Linux it gets `orphan_signal` if this process dies. Throws if it cannot be run.
pid_t start_apart(const Process& process, const std::array<int, 3>& streams, int orphan_signal);

/// On Linux, makes this process the parent of every descendant that loses its own.
void adopt_orphans();
/// On Linux, kills and reaps every child, and those that this leaves as orphans.
void kill_orphans();

/// Replaces this process.
[[noreturn]] void become(const Process& process);

/// Runs a program to its end with `input` on its stdin. If it fails, throws with what it printed.
void run_tool(const Process& process, const std::string& input);

/// Blocks the signals that a launcher waits for. Call it before the first fork.
void hold_signals();
/// Waits for one child, passing on to it the signals that ask this process to stop.
int wait_and_forward(pid_t child);

/// What torchrun would set, for one rank.
Environment rank_environment(int rank, int size, int local_rank, int local_size,
                             const std::string& address, int port);

/// What happens to the other processes once one has failed.
struct FailurePolicy {
  int grace_seconds = 10;  ///< Long enough for each to report an error of its own.
  bool keep_going = false;

  void add_arguments(std::vector<tools::Argument>& arguments);
  /// Throws if the user gave a value that makes no sense.
  void check() const;
};

/// Runs each process in a group of its own, so that its children end with it. The first gets
/// stdin. Returns the status of the first that fails, or 0.
int run_job(const std::vector<Process>& processes, const FailurePolicy& policy,
            const std::function<void(std::size_t, pid_t)>& on_start = {});

}  // namespace meshccl::launch
