// Scenarios that go on while a test breaks things, or watches for growth.
#include <dirent.h>
#include <fmt/format.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include <algorithm>
#include <atomic>
#include <csignal>
#include <optional>
#include <thread>

#include "perf/bench/measure.hpp"
#include "tests/e2e/driver.hpp"

namespace meshccl::e2e {
namespace {

constexpr std::size_t kLoadElements = 400'000;

std::atomic<bool> asked_to_stop = false;

int open_descriptors() {
  DIR* folder = ::opendir("/dev/fd");
  expect(folder != nullptr, "cannot list /dev/fd");
  int count = 0;
  while (::readdir(folder) != nullptr) ++count;
  ::closedir(folder);
  return count;
}

// Resident memory wanders by megabytes with the pages that pools touch; the heap in use is exact.
void say_usage(int rank) {
  std::size_t heap = 0;
#ifdef __GLIBC__
  ::malloc_trim(0);
  const auto usage = ::mallinfo2();
  heap = usage.uordblks + usage.hblkhd;
#endif
  say(fmt::format("usage rank {} heap {} resident {} threads {} descriptors {}", rank, heap >> 10,
                  bench::process_status("VmRSS:"), bench::process_status("Threads:"),
                  open_descriptors()));
}

// The job's links that are down now, and how often any has failed.
std::array<std::uint64_t, 2> count_link_faults(Communicator& comm) {
  std::array<std::uint64_t, 2> faults{};
  for (const LinkCounters& link : comm.links()) {
    faults[0] += link.up ? 0 : 1;
    faults[1] += link.failures;
  }
  comm.all_reduce(faults, faults);
  return faults;
}

bool agree_to_stop(Communicator& comm) {
  std::array<bool, 1> stop{asked_to_stop};
  comm.all_reduce(stop, stop, ReduceOp::Max);
  return stop[0];
}

void run_rounds(Communicator& comm, bool with_groups, std::chrono::milliseconds pause) {
  SeededRandom random(3);
  for (int round = 1; !agree_to_stop(comm); ++round) {
    CheckedCall(comm, random_case(random, {}, kLoadElements, comm.size())).run();
    run_mixture(comm, random, 4, kLoadElements);
    if (with_groups && round % 3 == 0) run_in_groups(comm, random, 3, kLoadElements);
    const auto faults = count_link_faults(comm);
    if (comm.rank() == 0)
      say(fmt::format("round {} down {} failures {}", round, faults[0], faults[1]));
    if (with_groups && round % 5 == 0) say_usage(comm.rank());
    std::this_thread::sleep_for(pause);
  }
}

void go_on_without_the_dead(Communicator& comm) {
  Communicator rest = comm.shrink(comm.failed_ranks());
  SeededRandom random(4);
  run_mixture(rest, random, 20, kLoadElements);
  rest.barrier();
  say(fmt::format("shrunk to {}", rest.size()));
}

}  // namespace

// plain|shrink|soak [PAUSE_MS]. Checked calls until any rank gets SIGUSR1, or a rank dies.
void load(const Words& words) {
  std::signal(SIGUSR1, [](int) { asked_to_stop = true; });
  Communicator comm = Communicator::from_env();
  say(fmt::format("rank {} pid {}", comm.rank(), ::getpid()));
  try {
    run_rounds(comm, words.at(0) == "soak",
               std::chrono::milliseconds(words.size() > 1 ? std::stoi(words[1]) : 0));
  } catch (const Error& error) {
    say(fmt::format("survivor {} at {:.3f}: {}", comm.rank(), bench::now_us() / 1e6, error.what()));
    if (words[0] != "shrink") throw;
    go_on_without_the_dead(comm);
  }
}

// COUNT. Joins, calls, splits and leaves, that many times.
void cycles(const Words& words) {
  const int count = std::stoi(words.at(0));
  for (int cycle = 1; cycle <= count; ++cycle) {
    int rank = 0;
    {
      Communicator comm = Communicator::from_env();
      rank = comm.rank();
      CheckedCall(comm, {.count = 50'000, .seed = static_cast<std::uint64_t>(cycle)}).run();
      Communicator half = comm.split(rank % 2, 0);
      CheckedCall(half, {.count = 100}).run();
    }
    if (cycle % std::max(count / 10, 1) == 0) say_usage(rank);
  }
}

// {RANK SIGNAL SHARE}... Joins once to time it. In a second join, each of those ranks sends itself
// that signal after that share of the time.
void doomed(const Words& deaths) {
  int rank = 0;
  std::array<double, 1> took_us{-bench::now_us()};
  {
    Communicator comm = Communicator::from_env();
    took_us[0] += bench::now_us();
    comm.all_reduce(took_us, took_us, ReduceOp::Min);
    rank = comm.rank();
  }
  for (std::size_t i = 0; i < deaths.size(); i += 3) {
    if (std::stoi(deaths[i]) != rank) continue;
    const int signal = std::stoi(deaths.at(i + 1));
    const std::chrono::duration<double, std::micro> delay(std::stod(deaths.at(i + 2)) * took_us[0]);
    std::thread([=] {
      std::this_thread::sleep_for(delay);
      ::kill(::getpid(), signal);
    }).detach();
  }
  std::optional<Communicator> comm;
  try {
    comm = Communicator::from_env();
    run_rounds(*comm, false, {});
  } catch (const Error& error) {
    say(fmt::format("survivor {} {}: {}", rank, comm ? "joined" : "joining", error.what()));
  }
}

}  // namespace meshccl::e2e
