// The parts of the plugin that need no job.
#include <array>
#include <cstdlib>
#include <meshccl/error.hpp>

#include "integrations/nccl/net/protocols.hpp"
#include "integrations/nccl/net/registrations.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::nccl {

TEST_CASE("NCCL_PROTO is read as NCCL reads it") {
  for (const char* safe : {"^LL128", "^ll128", "Simple", "LL,Simple", "^LL,LL128", "^LL128;",
                           "^LL128;allreduce:Simple", "LL;broadcast:^LL128"}) {
    CAPTURE(safe);
    CHECK_FALSE(allows_ll128(safe));
  }
  for (const char* unsafe : {"LL128", "Simple,ll128", "^LL", "^", ";", "allreduce:^LL128",
                             "^LL128;allreduce:LL128", "Simple;allreduce:^LL"}) {
    CAPTURE(unsafe);
    CHECK(allows_ll128(unsafe));
  }
}

TEST_CASE("an unset NCCL_PROTO is set, a safe one kept and an unsafe one refused") {
  ::unsetenv("NCCL_PROTO");
  forbid_ll128();
  CHECK(std::string(std::getenv("NCCL_PROTO")) == "^LL128");
  ::setenv("NCCL_PROTO", "Simple", 1);
  forbid_ll128();
  CHECK(std::string(std::getenv("NCCL_PROTO")) == "Simple");
  ::setenv("NCCL_PROTO", "^LL", 1);
  CHECK_THROWS_AS(forbid_ll128(), Error);
}

TEST_CASE("memory is pinned once for as long as anyone holds it") {
  std::array<std::byte, 100> memory{};
  int pins = 0;
  Registrations registrations;
  const auto share = [&](std::size_t offset, std::size_t bytes) {
    return registrations.share(&memory[offset], bytes,
                               [&] { return std::make_shared<int>(++pins); });
  };
  auto first = share(10, 50), same = share(10, 50), inside = share(20, 40);
  CHECK(pins == 1);
  CHECK(share(9, 10) != first);
  CHECK(share(20, 41) != first);
  CHECK(pins == 3);

  const std::weak_ptr<void> pinned = first;
  first = same = nullptr;
  CHECK_FALSE(pinned.expired());
  inside = nullptr;
  CHECK(pinned.expired());
  share(10, 50);
  CHECK(pins == 4);
}

}  // namespace meshccl::nccl
