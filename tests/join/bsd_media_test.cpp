#include "lib/os/bsd_media.hpp"

#include "tests/support/catch.hpp"

namespace meshccl::os {

// The words are composed from <net/if_media.h>, and were not recorded on a Mac.
TEST_CASE("the media of a Mac's port say whether it has a cable, and whether it is wireless") {
  const auto seen = [](int status, int active) {
    Interface port{.carrier = true};
    apply_bsd_media(port, status, active);
    return std::pair(port.carrier, port.wireless);
  };
  CHECK(seen(0x3, 0x100030) == std::pair(true, false));  // 1000baseT, full duplex.
  CHECK(seen(0x1, 0x20) == std::pair(false, false));     // Thunderbolt with no cable.
  CHECK(seen(0x3, 0x80) == std::pair(true, true));
  CHECK(seen(0x0, 0x20) == std::pair(true, false));  // The driver does not know.
}

}  // namespace meshccl::os
