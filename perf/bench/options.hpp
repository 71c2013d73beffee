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
  std::string placement = "both", split, json_file;
  bool json = false;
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
