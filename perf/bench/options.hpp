// What to benchmark: the flags as typed, and as checked.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "perf/bench/case_buffers.hpp"

namespace meshccl::bench {

/// The defaults are those of nccl-tests.
struct Flags {
  std::string collectives;
  std::string min_bytes, max_bytes, step_bytes = "1M";
  int step_factor = 1;
  std::string sizes;
  int iterations = 20, warm_ups = 1, aggregated = 1, checks = 1;
  std::string ops = "sum", types = "float", root = "0";
  int average = 1, blocking = 0, registered = 0, timeout_seconds = 0;
  int threads = 1, gpus = 1, graph_launches = 0;
  int cycles = 1, parallel_init = 0, null_stream = 0, report_cpu_time = 0, timestamps = 0;
  int per_iteration = 0, skipped_iterations = 0, unaligned = 0, memory_report = 0, tuning = 0;
  int cta_policy = 0, device_implementation = 0, device_ctas = 16, rma_contexts = 0;
  std::string device = "cpu", placement = "both", split, json_file;
  bool json = false;

  bool on_gpu() const { return device == "cuda"; }
  /// A round is what is started at once: an iteration, or a replay of all of them.
  int timed_rounds() const { return graph_launches > 0 ? graph_launches : iterations; }
  /// Whether an untimed barrier follows each round.
  bool pauses() const { return blocking == 1 || blocking == 3; }
};

/// Rank r is in group r % number, or r / number.
struct Split {
  bool by_remainder = true;
  int number = 1;

  int group_of(int rank) const { return by_remainder ? rank % number : rank / number; }
};

struct Sweep {
  Flags flags;
  std::vector<Kind> kinds;
  std::vector<std::size_t> sizes;
  std::vector<DataType> types;
  std::vector<ReduceOp> ops;
  std::optional<int> root;  ///< None for each in turn.
  bool out_of_place = true, in_place = true;
  std::optional<Split> split;

  bool runs_in_place(Kind kind) const { return in_place && kind.works_in_place(); }
  bool runs_out_of_place(Kind kind) const { return out_of_place || !kind.works_in_place(); }
};

/// Throws an Error that names the flag at fault.
Sweep read_flags(const Flags& flags);

/// The pairs of type and operator to run for one collective; those that do not exist are left out.
std::vector<std::pair<DataType, ReduceOp>> types_and_ops(const Sweep& sweep, Kind kind);

}  // namespace meshccl::bench
