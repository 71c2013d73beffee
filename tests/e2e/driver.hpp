// The scenarios of e2e_driver. Each runs as one rank of a job, and throws if anything is wrong.
#pragma once

#include <meshccl/meshccl.hpp>
#include <string>
#include <vector>

#include "perf/bench/case_buffers.hpp"
#include "topology/random.hpp"

namespace meshccl::e2e {

using Words = std::vector<std::string>;

/// Writes one whole line, so that the lines of several ranks never mix.
void say(const std::string& line);
void expect(bool holds, const std::string& otherwise);

/// A case with memory of its own, between guards that must stay untouched.
class CheckedCall {
 public:
  CheckedCall(Communicator& comm, const bench::Case& what);
  void run();
  void start();
  void finish();

 private:
  void check() const;

  Communicator& comm_;
  bench::Case case_;
  bench::CaseBuffers buffers_;
  std::vector<std::byte> memory_;
  std::vector<Request> requests_;  // Last, since destroying one waits until the memory is free.
};

/// Every collective, with equal, uneven and ragged blocks.
std::vector<bench::Kind> every_kind();
/// The same on all ranks that use the same generator.
bench::Case random_case(SeededRandom& random, bench::Kind kind, std::size_t count, int ranks);
/// Runs `calls` random collectives of up to `most` elements in all, up to four at a time.
void run_mixture(Communicator& comm, SeededRandom& random, int calls, std::size_t most);
/// Splits by rank % 2 and by rank / 2, and runs a mixture on both groups at once, from two threads.
void run_in_groups(Communicator& comm, SeededRandom& random, int calls, std::size_t most);

void matrix(const Words& counts);
void groups(const Words& words);
void rounding(const Words& counts);
void refusals(const Words& words);
void disagree(const Words& words);
void load(const Words& words);
void cycles(const Words& words);
void doomed(const Words& deaths);

}  // namespace meshccl::e2e
