// Two ends of a link on the strict fake, stepped by one thread.
#pragma once

#include <cstdlib>

#include "tests/fake_verbs/fake_verbs.hpp"
#include "tests/rdma/connect.hpp"
#include "tests/support/catch.hpp"
#include "tests/transport/traffic.hpp"

namespace meshccl::testing {

inline std::shared_ptr<transport::RdmaTransport> verbs_on(const char* profile,
                                                          bool send_only = false) {
  ::setenv("FAKE_VERBS_PROFILE", profile, 1);
  return transport::load_verbs(send_only);
}

struct Wired {
  explicit Wired(LinkPair pair) : links(std::move(pair)), a(*links.a), b(*links.b) {}

  bool run_until(const std::function<bool()>& done) {
    return eventually([&] {
      a.step();
      b.step();
      return done() || links.a->failed() || links.b->failed();
    });
  }

  /// Sends frames from `a`, and checks that they arrive.
  void carry(transport::Lane lane, std::uint32_t length, std::uint32_t frames = 1) {
    const std::uint32_t total = b.received(lane) + frames;
    for (std::uint32_t frame = 0; frame < frames; ++frame) a.queue(lane, length);
    run_until([&] { return b.received(lane) == total; });
    REQUIRE(links.a->failure() + links.b->failure() == "");
    REQUIRE(b.received(lane) == total);
    REQUIRE(b.wrong == 0);
  }

  LinkPair links;
  End a, b;
};

}  // namespace meshccl::testing
