#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {

TEST_CASE("a relay takes the link that a frame names, or else a shortest path") {
  SendingRank rank("mesh:4");
  RecordingLink &to_2 = rank.connect(2), &to_3 = rank.connect(3);
  Relay relay(rank.setup, rank.routes, rank.links, rank.sender);
  FrameHeader header = note_from(1, 7);
  header.destination = 3;
  header.route = {static_cast<std::uint16_t>(rank.end_to(2).index + 1)};
  relay.forward(Lane::Bulk, header, bytes_of("a"));
  CHECK(to_2.sent.back().header.hops == 1);
  CHECK((relay.saw_bulk() && relay.idle() == Millis{0}));

  rank.routes.apply({rank.end_to(2).id, 1, 1});
  relay.forward(Lane::Bulk, header, bytes_of("b"));
  header.hops = 8;
  relay.forward(Lane::Bulk, header, bytes_of("looping"));
  header.hops = 0;
  header.destination = 4;
  relay.forward(Lane::Bulk, header, bytes_of("for nobody"));
  CHECK(to_2.take_sent() == "7:a");
  CHECK(to_3.take_sent() == "7:b");
}

TEST_CASE("reports that outgrow a frame go in several") {
  SendingRank rank("pair");
  const RecordingLink& link = rank.connect(1);
  Relay relay(rank.setup, rank.routes, rank.links, rank.sender);
  relay.send_reports(1, std::vector<Report>(30'000));
  REQUIRE(link.sent.size() == 2);
  CHECK(link.sent[0].payload.size() + link.sent[1].payload.size() == 30'000 * sizeof(Report));
}

}  // namespace meshccl::channel
