// Each part of a group, built with no Group and no Engine round it.
#include "lib/engine/absent_groups.hpp"
#include "lib/engine/call_queue.hpp"
#include "lib/engine/mailboxes.hpp"
#include "lib/engine/stall_watch.hpp"
#include "tests/engine/lone_rank.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::engine {
namespace {

using channel::make_header;
using testing::LoneRank;
constexpr GroupId kGroup = LoneRank::kGroup;

template <class T>
const std::byte* bytes_of(const T& value) {
  return reinterpret_cast<const std::byte*>(&value);
}

// A PlanAgreement, and what it needs.
struct Plans {
  explicit Plans(LoneRank& rank)
      : agreement(
            rank.members,
            [this, &rank](PlanAgreement::Wiring wiring) {
              return std::make_shared<PlanCache>(rank.members, rank.network,
                                                 PlannerOptions{.down = std::move(wiring.down)},
                                                 requests);
            },
            log) {}
  void solve() {
    for (const auto& request : std::exchange(requests, {})) {
      request->solve();
      request->cache->add(*request);
    }
  }

  const os::Log log{};
  PlanRequests requests;
  PlanAgreement agreement;
};

}  // namespace

TEST_CASE("BufferOrder holds a call back exactly while an earlier one conflicts with it") {
  std::minstd_rand random(GENERATE(1, 2, 3, 4, 5));
  std::vector<std::byte> memory(600);
  const auto some = [&](std::size_t half) {
    return std::span(memory).subspan(half + random() % 200, random() % (1 + random() % 100));
  };
  std::deque<Operation> calls;
  std::vector<Operation*> live, unblocked;
  BufferOrder order;
  for (int event = 0; event < 600; ++event) {
    if (live.size() < 1 + random() % 12) {
      const auto part = some(random() % 2 * 300);
      const std::array choices = {
          Call::send(part, 0), Call::receive(part, 0), Call::all_reduce(part, part),
          Call::all_reduce(
              part, std::span(memory).subspan(part.data() < &memory[300] ? 300 : 0, part.size()))};
      live.push_back(&calls.emplace_back(choices[random() % 4], 0, 1));
      order.add(*live.back());
    } else if (Operation* ending = live[random() % live.size()]; ending->blockers == 0) {
      std::erase(live, ending);
      order.remove(*ending, unblocked);
      for (const Operation* freed : std::exchange(unblocked, {})) REQUIRE(freed->blockers == 0);
    }
    for (auto call = live.begin(); call != live.end(); ++call) {
      const bool conflicts = std::any_of(live.begin(), call, [&](const Operation* earlier) {
        return earlier->arguments.conflicts_with((*call)->arguments);
      });
      REQUIRE(conflicts == ((*call)->blockers > 0));
    }
  }
}

TEST_CASE("Outstanding chains the calls on one buffer, and fails them all at once") {
  Activity activity;
  Outstanding outstanding(activity);
  std::vector<int> data(4);
  std::deque<Operation> calls;
  for (int i = 0; i < 100; ++i) outstanding.add(calls.emplace_back(Call::receive(data, 0), 0, 1));
  CHECK(calls[0].blockers == 0);
  CHECK(calls[99].blockers == 1);
  outstanding.finish(calls[0]);
  CHECK(outstanding.take_unblocked() == std::vector{&calls[1]});
  outstanding.fail_all(std::make_shared<Error>(ErrorCode::Remote, "stop"));
  CHECK_FALSE(calls[0].error);
  CHECK((calls[50].done() && calls[50].error));
  CHECK_FALSE(activity.is_busy());
}

TEST_CASE("EagerWindow lets a sender run 16 calls ahead, and owes credit halfway") {
  EagerWindow window(2);
  CHECK(window.may_send(1, 15));
  CHECK_FALSE(window.may_send(1, 16));
  window.note_heard(1, 3);
  window.note_heard(1, 0);
  CHECK(window.may_send(1, 19));
  CHECK_FALSE(window.owes_credit(1, 6));
  CHECK(window.owes_credit(1, 7));
  window.note_told(1, 7);
  CHECK_FALSE(window.owes_credit(1, 8));
}

TEST_CASE("PlanAgreement holds a call back from its vote until the decision") {
  LoneRank rank("triangle", 1);
  Plans plans(rank);
  const LinkId down = 2;
  plans.agreement.deliver(make_header(Proposal{kGroup}, sizeof down), 0, bytes_of(down), 5);
  CHECK(rank.sent<Vote>().at(0).second.next_call == 5);
  CHECK(plans.agreement.plans_for(5) == nullptr);
  const bool cancelled = GENERATE(false, true);
  const FrameHeader decision = make_header(Decision{kGroup, cancelled ? kNoCall : 7});
  CHECK_THROWS_AS(plans.agreement.deliver(decision, 2, nullptr, 5), Error);
  plans.agreement.deliver(decision, 0, nullptr, 5);
  CHECK(plans.agreement.plans_for(6)->down().empty());
  CHECK(plans.agreement.plans_for(7)->down().size() == (cancelled ? 0 : 1));
}

TEST_CASE("PlanAgreement's leader decides on the latest call that any member names") {
  LoneRank rank("triangle", 0, false);
  Plans plans(rank);
  rank.cables.begin()->second->state = testing::SimCable::State::Broken;
  rank.endpoint.poll(true);
  plans.agreement.tick(Millis{100}, 3);
  CHECK(rank.sent<Proposal>().size() == 2);
  plans.agreement.deliver(make_header(Vote{kGroup, 9}), 1, nullptr, 3);
  CHECK(rank.sent<Decision>().empty());
  plans.agreement.deliver(make_header(Vote{kGroup, 4}), 2, nullptr, 3);
  CHECK(rank.sent<Decision>().at(1).second.from_call == 9);
  CHECK(plans.agreement.newest()->down() == std::vector{rank.cables.begin()->first});
}

TEST_CASE("CallQueue keeps an early frame for its call, and refuses one that disagrees") {
  LoneRank rank("pair");
  Plans plans(rank);
  Activity activity;
  Outstanding outstanding(activity);
  ScratchPool scratch(rank, {});
  CallQueue queue(rank.members, plans.agreement, outstanding, activity, scratch);
  std::array<int, 1> value = {2};
  std::deque<Operation> calls;
  const auto submit = [&] {
    outstanding.add(calls.emplace_back(Call::all_reduce(value, value), 0, 2));
    queue.submit(calls.back());
    queue.admit();
  };
  submit();
  CHECK(queue.planned() == 0);
  plans.solve();
  queue.admit();
  Data data = rank.sent<Data>().at(0).second;
  CHECK(queue.awaited(calls[0]) == MemberSet(0b10));

  const int theirs = 40;
  for (const std::uint32_t call : {1, 0}) {
    data.call = call;
    FrameHeader header = make_header(data, sizeof theirs);
    header.source = 1;
    queue.deliver(header, 1, bytes_of(theirs));
  }
  CHECK(value[0] == 42);
  submit();
  CHECK(calls[1].done());
  CHECK(value[0] == 82);
  CHECK_THROWS_WITH(queue.compare(1, {data.signature, 5}, 1), has_text("allreduce of 5 int32"));
}

TEST_CASE("an Executor sends only the tiles that are granted") {
  LoneRank rank("pair");
  Activity activity;
  EagerWindow window(2);
  ScratchPool scratch(rank, {});
  std::vector<int> values(40);
  Operation call(Call::broadcast(values, values, 0), 0, 2);
  Choice choice = Planner(rank.network, {0, 1}).choose(Collective::Broadcast, 0, 40, 4);
  choice.tiling = {10, 2};
  Executor executor(rank.members, window, activity, scratch);
  executor.prepare(call, std::make_shared<ResolvedProgram>(choice, call.arguments, rank.members));
  executor.start();
  CHECK(rank.sent<Data>().empty());
  CHECK(executor.awaited() == MemberSet(0b10));
  executor.grant(1, 1);
  CHECK(rank.sent<Data>().size() == 1);
  executor.grant(1, 4);
  while (!executor.is_complete()) executor.advance();
  CHECK(rank.sent<Data>().back().second.tile == 3);
  executor.stop();
  CHECK_FALSE(activity.is_moving_bulk());
}

TEST_CASE("Mailboxes keep a tag's calls in order behind one that is held back") {
  LoneRank rank("pair");
  Activity activity;
  Outstanding outstanding(activity);
  Mailboxes mailboxes(rank.members, outstanding, activity);
  std::array<int, 1> relayed{};
  std::array<int, 2> second{};
  std::array<int, 3> other_tag{};
  std::deque<Operation> calls;
  for (const Call& call : {Call::receive(relayed, 1), Call::send(relayed, 1), Call::send(second, 1),
                           Call::send(other_tag, 1, 5)}) {
    outstanding.add(calls.emplace_back(call, 0, 2));
    mailboxes.submit(calls.back());
  }
  const auto counts_sent = [&] {
    std::vector<std::uint64_t> counts;
    for (const auto& frame : rank.sent<Message>()) counts.push_back(frame.second.envelope.count);
    return counts;
  };
  CHECK(counts_sent() == std::vector<std::uint64_t>{3});

  const int theirs = 9;
  const Message message{{kGroup, 1, 0, std::uint32_t(DataType::Int32)}};
  for (int i = 0; i < 2; ++i) mailboxes.deliver(make_header(message, 4), 1, bytes_of(theirs));
  CHECK(relayed[0] == 9);
  CHECK(mailboxes.probe(0) == 1);
  mailboxes.resume(*outstanding.take_unblocked().at(0));
  CHECK(counts_sent() == std::vector<std::uint64_t>{1, 2});
  CHECK_THROWS_AS(mailboxes.deliver(make_header(Accept{kGroup, 3}), 1, nullptr), Error);
}

TEST_CASE("StallWatch asks those that a call waits for, and then names who has not arrived") {
  LoneRank rank("mesh:4");
  StallWatch watch(rank.members, [](const Operation&) { return MemberSet(0b0010); });
  Operation call(Call::barrier(), 0, 4);
  call.timeout = Millis{2000};
  const auto pass = [&](int milliseconds) {
    for (; milliseconds > 0; milliseconds -= 20) watch.tick(Millis{20}, std::array{&call});
    return rank.sent<Query>().size();
  };
  CHECK(pass(5000) == 0);
  call.stage = Operation::Stage::Moving;
  CHECK(pass(180) == 0);
  CHECK(pass(20) == 1);
  call.note_moved();
  pass(1580);
  CHECK(pass(20) == 3);
  watch.take_answer({kGroup, 1, 0}, 2);
  CHECK_THROWS_WITH(pass(400), has_text("not arrived: rank 1 on n1, rank 3 on n3."));
}

TEST_CASE("AbsentGroups keeps frames until a group is made, and answers once it is destroyed") {
  LoneRank rank("pair");
  AbsentGroups absent(rank.endpoint, 0);
  const auto deliver = [&](FrameHeader header) {
    header.source = 1;
    absent.deliver(header, nullptr);
  };
  deliver(make_header(Credit{kGroup, 4}));
  deliver(make_header(Proposal{kGroup}));
  CHECK(rank.sent<Vote>().at(0).second.next_call == kNoCall);
  CHECK(absent.claim(kGroup).size() == 1);
  absent.note_destroyed(kGroup, 6);
  deliver(make_header(Credit{kGroup, 5}));
  deliver(make_header(Query{kGroup, 8}));
  const Answer answer = rank.sent<Answer>().at(0).second;
  CHECK((answer.calls == 6 && answer.destroyed == 1));
  CHECK(absent.kept_bytes() == 0);
}

}  // namespace meshccl::engine
