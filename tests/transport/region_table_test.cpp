#include "lib/transport/queue/region_table.hpp"

#include <map>
#include <random>

#include "tests/support/catch.hpp"

namespace meshccl::transport {

TEST_CASE("a range is found in the newest registration that holds all of it") {
  std::mt19937 random(1);
  const std::vector<std::byte> memory(1000);
  const auto draw_range = [&] {
    const std::size_t begin = random() % 500;
    return std::pair(begin, begin + 1 + random() % (random() % 4 == 0 ? 400 : 20));
  };
  RegionTable table;
  std::map<std::uint64_t, std::pair<std::size_t, std::size_t>> ranges;
  for (std::uint64_t id = 1; id <= 2000; ++id) {
    const auto [from, to] = ranges[id] = draw_range();
    table.add(id, &memory[from], to - from, {id, 0, from});
    if (ranges.size() > 40) {
      const std::uint64_t old = std::next(ranges.begin(), int(random() % 40))->first;
      table.remove(old);
      ranges.erase(old);
    }
    const auto [begin, end] = draw_range();
    std::uint64_t newest = 0;
    for (const auto& [each, range] : ranges) {
      if (range.first <= begin && end <= range.second) newest = each;
    }
    const MemoryKeys keys =
        table.find(&memory[begin], end - begin).value_or(MemoryKeys{0, 0, begin});
    REQUIRE((keys.local == newest && keys.remote_address == begin));
  }
}

}  // namespace meshccl::transport
