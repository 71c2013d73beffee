#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {

TEST_CASE("a frame is delivered once and in order, and any other is answered at once") {
  OneRank rank("pair");
  Receiver receiver(rank.setup, rank.routes, rank.handler);
  CHECK_FALSE(receiver.receive(note_from(1, 0), bytes_of("a")));
  CHECK(receiver.receive(note_from(1, 0), bytes_of("a")));
  CHECK(receiver.receive(note_from(1, 2), bytes_of("c")));
  CHECK_FALSE(receiver.receive(note_from(1, 1), bytes_of("b")));
  CHECK(rank.handler.delivered == "ab");
  const auto acks = receiver.take_acks(1);
  REQUIRE(acks.size() == 1);
  CHECK(acks[0].next_sequence == 2);
  CHECK(receiver.take_acks(1).empty());
}

TEST_CASE("an acknowledgement that rides on a frame is not sent again") {
  OneRank rank("pair");
  Receiver receiver(rank.setup, rank.routes, rank.handler);
  receiver.receive(note_from(1, 0), bytes_of("a"));
  FrameHeader reply;
  receiver.add_latest_ack(1, reply);
  CHECK((reply.flags == kHasAck && reply.ack == 1));
  CHECK(receiver.take_acks(1).empty());
}

TEST_CASE("a check finds a gap only if a frame is missing") {
  OneRank rank("pair");
  Receiver receiver(rank.setup, rank.routes, rank.handler);
  receiver.receive(note_from(1, 0), bytes_of("a"));
  const auto sent = GENERATE(1U, 2U);
  FrameHeader check = make_header(GapCheck{sent, 7});
  check.source = 1;
  const FrameHeader answer = receiver.check(check);
  CHECK(answer.ack == 1);
  CHECK(answer.kind == (sent == 1 ? Acks::kKind : Gap::kKind));
  CHECK(fields_of<Gap>(answer).rewinds == (sent == 1 ? 0 : 7));
}

TEST_CASE("one link at a time places a channel's frames, and only the next ones") {
  OneRank rank("triangle");
  const RecordingLink& placer = rank.connect(1);
  Receiver receiver(rank.setup, rank.routes, rank.handler);
  std::byte memory[2] = {std::byte{'a'}};
  rank.handler.next_place = {memory};
  CHECK(receiver.place(rank.end_to(1), note_from(1, 1)) == nullptr);
  CHECK(receiver.place(rank.end_to(1), note_from(1, 0)) == memory);
  rank.handler.next_place = {memory + 1};
  CHECK(receiver.place(rank.end_to(2), note_from(1, 1)) == nullptr);
  CHECK(receiver.place(rank.end_to(1), note_from(1, 1)) == memory + 1);
  receiver.receive(note_from(1, 0), memory);
  CHECK(placer.revocations == 0);

  // A resent copy comes another way, so the link must stop writing.
  receiver.receive(note_from(1, 1), bytes_of("b"));
  CHECK(placer.revocations == 1);
  CHECK_FALSE(receiver.is_placed(memory + 1));
  CHECK(rank.handler.delivered == "ab");
}

}  // namespace meshccl::channel
