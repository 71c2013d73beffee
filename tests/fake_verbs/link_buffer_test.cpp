#include <sys/mman.h>

#include "lib/transport/queue/memory.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

struct UnpinnedDomain final : transport::MemoryDomain {
  transport::PinnedRegion pin(std::byte* data, std::size_t bytes, bool /*peer_writes*/) override {
    return {data, bytes};
  }
};

std::uintptr_t reserve_addresses(std::size_t bytes) {
  void* start = ::mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(start != MAP_FAILED);
  return reinterpret_cast<std::uintptr_t>(start);
}

void free_addresses(std::uintptr_t start, std::size_t bytes) {
  ::munmap(reinterpret_cast<void*>(start), bytes);
}

}  // namespace

TEST_CASE("a link's buffer does not cross a multiple of 4 GiB", "[verbs]") {
  // Not a multiple of a huge page, which the kernel would align.
  constexpr std::size_t kSpan = 1ULL << 32, kBytes = 65 << 20;
  // Leaves two gaps of that size, across such multiples, as the next that the system hands out.
  const std::uintptr_t range = reserve_addresses(3 * kSpan);
  const std::uintptr_t gap = (range + kBytes + kSpan) / kSpan * kSpan - kBytes / 2;
  free_addresses(gap, kBytes);
  std::vector<std::uintptr_t> fillers;
  while (fillers.size() < 1000 && fillers.emplace_back(reserve_addresses(kBytes)) != gap) continue;
  REQUIRE(fillers.back() == gap);
  fillers.pop_back();
  free_addresses(gap, kBytes);
  free_addresses(gap + kSpan, kBytes);
  {
    const transport::LinkBuffer buffer(std::make_shared<UnpinnedDomain>(), kBytes);
    const auto start = reinterpret_cast<std::uintptr_t>(buffer.data());
    CHECK(start / kSpan == (start + kBytes - 1) / kSpan);
  }
  for (const std::uintptr_t filler : fillers) free_addresses(filler, kBytes);
  free_addresses(range, gap - range);
  free_addresses(gap + kBytes, kSpan - kBytes);
  free_addresses(gap + kSpan + kBytes, range + 2 * kSpan - gap - kBytes);
}

}  // namespace meshccl::testing
