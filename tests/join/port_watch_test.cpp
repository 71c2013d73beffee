#include "lib/join/port_watch.hpp"

#include "tests/support/catch.hpp"

namespace meshccl::join {

TEST_CASE("each loss of a port is reported once, and so is a new device of its name") {
  PortWatch watch({"cable7"});
  const auto after = [&](const std::vector<os::Interface>& devices) {
    std::string told;
    for (const PortWatch::Change& change : watch.compare(devices)) {
      told += change.fault + (change.is_new ? "+" : "");
    }
    return told;
  };
  CHECK(after({{"cable7", 4, true, true}, {"other", 5, true, true}}) == "+");
  CHECK(after({{"cable7", 4, true, true}}).empty());
  CHECK(after({{"cable7", 4, true, false}}) == "cable7 has lost its carrier");
  CHECK(after({}).empty());
  CHECK(after({{"cable7", 6, true, true}}) == "+");
  CHECK(after({{"cable7", 8, true, true}}) == "cable7 was removed+");
  CHECK(after({{"cable7", 8, false, false}}) == "cable7 was set down");
}

}  // namespace meshccl::join
