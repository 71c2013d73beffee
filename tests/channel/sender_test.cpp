#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {

using Tokens = std::vector<std::uint32_t>;

TEST_CASE("an urgent frame passes those that wait, but not one that the link has begun") {
  SendingRank rank("pair");
  RecordingLink& link = rank.connect(1);
  Channel& channel = rank.sender.channel(1, Lane::Bulk, {});
  const std::string a = "a", b = "b", c = "c";
  link.full = true;
  rank.lend(channel, a, 5);
  rank.lend(channel, b, 9);
  rank.lend(channel, c, 1);
  CHECK((rank.sender.has_backlog() && rank.sender.take_refused()));
  link.full = false;
  CHECK(rank.sender.flush());
  CHECK(link.take_sent() == "0:a 1:c 2:b");
  rank.sender.take_ack(1, 0, 2);
  CHECK(rank.handler.returned == Tokens{5, 1});
  CHECK_FALSE(rank.sender.is_all_acknowledged());
}

TEST_CASE("a new route resends what is unacknowledged") {
  SendingRank rank("triangle");
  rank.connect(1);
  RecordingLink& detour = rank.connect(2);
  Channel& channel = rank.sender.channel(1, Lane::Small, {});
  for (const char* text : {"a", "b", "c"}) rank.send(channel, text);
  rank.sender.take_ack(1, 0, 1);
  rank.links.take_down(rank.end_to(1), "pulled");
  rank.sender.reroute();
  CHECK(detour.take_sent() == "1:b 2:c");
  CHECK(rank.end_to(2).counters.frames_resent == 2);
}

TEST_CASE("an overdue channel is checked, and one loss causes one rewind") {
  SendingRank rank("pair");
  RecordingLink& link = rank.connect(1);
  rank.send(rank.sender.channel(1, Lane::Small, {}), "a");
  CHECK_FALSE(rank.sender.tick(1, Millis{99}, Millis{100}));
  CHECK(rank.sender.tick(1, Millis{1}, Millis{100}));
  REQUIRE(link.sent.back().header.kind == GapCheck::kKind);
  const auto check = fields_of<GapCheck>(link.sent.back().header);
  CHECK(check.next_sequence == 1);
  for (int answer = 0; answer < 2; ++answer) rank.sender.take_gap(1, 0, {check.rewinds});
  CHECK(link.take_sent() == "0:a 0:a");
}

TEST_CASE("a begun duplicate is finished from a copy once its payload has gone back") {
  SendingRank rank("pair");
  RecordingLink& link = rank.connect(1);
  std::string text = "a";
  rank.lend(rank.sender.channel(1, Lane::Bulk, {}), text, 3);
  link.full = true;
  rank.sender.take_gap(1, 0, {0});
  rank.sender.take_ack(1, 0, 1);
  CHECK(rank.handler.returned == Tokens{3});
  text = "z";
  link.full = false;
  rank.sender.flush();
  CHECK(link.take_sent() == "0:a 0:a");
}

TEST_CASE("a disowned frame is dropped unless it has its number") {
  SendingRank rank("pair");
  RecordingLink& link = rank.connect(1);
  Channel& channel = rank.sender.channel(1, Lane::Bulk, {});
  std::string a = "a", b = "b";
  link.full = true;
  rank.lend(channel, a, 1);
  rank.lend(channel, b, 2);
  rank.sender.disown(rank.handler);
  a = b = "z";
  link.full = false;
  rank.sender.flush();
  rank.sender.take_ack(1, 0, 1);
  CHECK(link.take_sent() == "0:a");
  CHECK((rank.handler.returned.empty() && rank.sender.is_all_acknowledged()));
}

TEST_CASE("a lossless link needs no acknowledgement") {
  SendingRank rank("triangle");
  rank.connect(1, {.transport = "shm", .lossless = true});
  RecordingLink& cable = rank.connect(2);
  FrameHeader header = make_header(Note{});
  rank.sender.send(rank.sender.channel(1, Lane::Small, {}), header, nullptr);
  CHECK(rank.sender.is_all_acknowledged());

  // The same header then waits for a cable, where it does need one.
  cable.full = true;
  Channel& channel = rank.sender.channel(2, Lane::Small, {});
  rank.send(channel, "a");
  rank.sender.send(channel, header, nullptr);
  cable.full = false;
  rank.sender.flush();
  CHECK(cable.sent.back().header.flags == 0);
  CHECK(cable.take_sent() == "0:a 1:");
}

TEST_CASE("a rank keeps to its share of a relay's memory") {
  SendingRank rank("line:3");
  RecordingLink& link = rank.connect(1);
  const std::string full(transport::kMaxPayloadBytes, 'x');
  for (int i = 0; i < 40; ++i) rank.lend(rank.sender.channel(2, Lane::Bulk, {}), full, i);
  CHECK(link.sent.size() * full.size() == 8 << 20);
  rank.sender.take_ack(2, 0, 3);
  rank.sender.flush();
  CHECK(link.sent.size() == 35);
  rank.sender.drop(2);
  CHECK(rank.handler.returned.size() == 40);
}

}  // namespace meshccl::channel
