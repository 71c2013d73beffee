// How fast the job's processors copy and reduce, which the planner charges for.
#pragma once

#include <cstdint>
#include <vector>

#include "algorithms/costs.hpp"

namespace meshccl::join {

struct ProcessorRates {
  std::uint32_t copy_kib_ns = 0;    ///< For one thread; 0 from a rank that did not measure.
  std::uint32_t reduce_kib_ns = 0;  ///< Likewise, to add one KiB of fp32 to another.
  std::uint32_t threads = 1;
};

template <class Codec>
void fields(Codec& codec, ProcessorRates& value) {
  codec(value.copy_kib_ns, value.reduce_kib_ns, value.threads);
}

/// What carries a job's data. Where links differ, it is the last of these that any of them uses.
enum class Carrier : std::uint8_t { SharedMemory, Rdma, Sockets };

/// Takes a few milliseconds. Each time is rounded to a power of two, so that noise seldom changes a
/// plan from one run to the next.
ProcessorRates measure_processor();
/// The costs for a job whose ranks have these rates: those of the slowest, as all wait for it.
CostModel costs_of(const std::vector<ProcessorRates>& ranks, Carrier carrier);

}  // namespace meshccl::join
