#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {

TEST_CASE("the lower rank dials at start, and the higher one only after a long wait") {
  OneRank rank("triangle", 1);
  CHECK(rank.connector.dialled == std::vector{rank.end_to(2).id});
  rank.connect(2);
  CHECK_FALSE(rank.links.is_started());
  rank.links.tick(Millis{3001});
  CHECK(rank.connector.dialled.back() == rank.end_to(0).id);
  rank.connect(0);
  CHECK(rank.links.is_started());
}

TEST_CASE("a failed link is reported, gone round, and dialled again ever more slowly") {
  OneRank rank("triangle");
  rank.connect(2);
  for (const int delay : {200, 400, 800}) {
    rank.connect(1);
    rank.links.tick(Millis{1});
    CHECK(rank.links.toward(1) == &rank.end_to(1));
    static_cast<RecordingLink*>(rank.end_to(1).link())->fail("the cable was pulled");
    rank.links.take_down_failed();
    CHECK(rank.links.toward(1) == &rank.end_to(2));
    rank.connector.dialled.clear();
    rank.links.tick(Millis{delay - 1});
    CHECK(rank.connector.dialled.empty());
    rank.links.tick(Millis{1});
    CHECK(rank.connector.dialled.size() == 1);
  }
  CHECK(rank.routes.take_news().size() == 5);
  CHECK_THAT(rank.log, has_text("to rank 1 on n1") && has_text("down (the cable was pulled)") &&
                           has_text("is back"));
  CHECK(rank.gone.empty());
}

TEST_CASE("a link whose port the system reports is taken down at once") {
  OneRank rank("triangle");
  rank.connect(1);
  rank.connector.ready.push_back({rank.end_to(1).id, nullptr, "eth0 was removed", false, true});
  rank.links.accept();
  CHECK(rank.routes.down() == std::vector{rank.end_to(1).id});
  CHECK_THAT(rank.log, has_text("is down (eth0 was removed)"));
}

TEST_CASE("a refused dial or broken shared memory shows that the peer is gone") {
  OneRank rank("triangle");
  rank.connector.ready.push_back({rank.end_to(1).id, nullptr, "refused", true});
  rank.connect(2, {.transport = "shm", .lossless = true}).fail("closed");
  rank.links.take_down_failed();
  CHECK(rank.gone == std::vector<Rank>{1, 2});
}

}  // namespace meshccl::channel
