#include "tests/channel/stand_ins.hpp"

namespace meshccl::channel {

TEST_CASE("workers move the bulk lanes' bytes, and frames are delivered only after the round") {
  struct InTurn final : Workers {
    void post(Job&) override { FAIL("a round posts no job"); }
    bool run_posted() override { return false; }
    void run(std::size_t count, const std::function<void(std::size_t)>& task) override {
      for (tasks = 0; tasks < count; ++tasks) task(tasks);
      over = true;
    }
    std::size_t tasks = 0;
    bool over = false;
  } workers;
  SendingRank rank("triangle");
  RecordingLink& cable = rank.connect(1);
  rank.connect(2, {.transport = "shm", .lossless = true});
  WorkerRound round(rank.sender, rank.receiver);
  std::string arrived;
  const auto run = [&] {
    workers.over = false;
    return round.run(workers, rank.links.ends(), [&](const WorkerRound::Arrival& arrival) {
      CHECK(workers.over);
      arrived += text_of(arrival.header, arrival.payload);
    });
  };
  CHECK_FALSE(run());
  CHECK(workers.tasks == 1);

  const std::string text = "out";
  rank.lend(rank.sender.channel(1, Lane::Bulk, {}), text, 0);
  CHECK(cable.sent.empty());
  cable.arriving.push_back({note_from(1, 0, 2), "in", Lane::Bulk});
  CHECK(run());
  CHECK(cable.take_sent() == "0:out");
  CHECK(arrived == "in");
}

}  // namespace meshccl::channel
