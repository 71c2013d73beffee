#include "lib/join/processor_rates.hpp"

#include <algorithm>
#include <bit>

#include "tests/support/catch.hpp"

namespace meshccl::join {
namespace {

TEST_CASE("a processor's rates are measured, and rounded so that they seldom change") {
  const ProcessorRates rates = measure_processor();
  CHECK((rates.copy_kib_ns > 1 && std::has_single_bit(rates.copy_kib_ns)));
  CHECK((rates.reduce_kib_ns > 1 && std::has_single_bit(rates.reduce_kib_ns)));
}

TEST_CASE("a job is charged at the rates of its slowest ranks") {
  const std::vector<ProcessorRates> ranks = {{32, 128, 4}, {0, 0, 2}, {64, 64, 4}};
  const CostModel rdma = costs_of(ranks, Carrier::Rdma);
  CHECK((rdma.kib_ns == 32 && rdma.reduce_kib_ns == 96U && rdma.threads == 2));
  const CostModel shared = costs_of(ranks, Carrier::SharedMemory);
  CHECK((shared.kib_ns == 64 && shared.reduce_kib_ns == 64U && shared.pause_ns == 0));
  const CostModel sockets = costs_of(ranks, Carrier::Sockets);
  CHECK((sockets.kib_ns == 164 && sockets.reduce_kib_ns == 128U));
  // A sum is never free, however slow a copy is.
  CHECK(costs_of({{256, 32, 0}}, Carrier::SharedMemory).reduce_kib_ns == 8U);
  CHECK(costs_of({{256, 32, 0}}, Carrier::SharedMemory).threads == 1);
}

}  // namespace
}  // namespace meshccl::join
