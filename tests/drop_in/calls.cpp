// Collectives, operators and groups.
#include <algorithm>
#include <deque>

#include "driver.hpp"

namespace drop_in_test {
namespace {

/// Large enough to go in slices, and small enough for the lab's slow cables.
constexpr std::size_t kLarge = 70'001;

void every_collective(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("collectives");
  const Stream stream;
  int round = 0;
  for (int number = 0; number <= static_cast<int>(Kind::Shift); ++number) {
    const auto kind = static_cast<Kind>(number);
    for (const std::size_t count : {std::size_t{0}, std::size_t{37}, kLarge}) {
      for (const bool in_place : {false, true}) {
        if (in_place && (kind == Kind::AllToAll || kind == Kind::Shift)) continue;
        CheckedCall call(comm, kind, count, in_place ? ncclFloat32 : ncclInt32, in_place);
        call.run(++round, stream);
        const Graph graph(stream, [&] { call.issue(stream); });
        for (int replay = 0; replay < 2; ++replay) {
          call.prepare(++round, stream);
          graph.replay(stream);
          call.verify(stream);
        }
      }
    }
  }
  NCCL(ncclCommFinalize(comm));
  NCCL(ncclCommDestroy(comm));
}

/// Inputs are 0 or 2 on two ranks, so that every result is exact in every type.
void every_operator(const World& world) {
  use_gpu();
  EXPECT(world.size >= 2);
  ncclComm_t comm = world.join("operators", {0, 1});
  if (comm == nullptr) return;
  const Stream stream;
  constexpr std::size_t kCount = 50;
  const auto input = [](int rank, std::size_t i) { return value_of(rank, i, 0) < 8 ? 0.0 : 2.0; };
  for (unsigned number = 0; number < ncclNumTypes; ++number) {
    const auto type = static_cast<ncclDataType_t>(number);
    Tensor in(type, kCount), out(type, kCount), scalar(type, 1);
    in.write(
        0, kCount, [&](std::size_t i) { return input(world.rank, i); }, stream);
    const auto expect_result = [&](const std::function<double(double, double)>& combine) {
      out.expect(
          0, kCount, [&](std::size_t i) { return combine(input(0, i), input(1, i)) + 0.0; }, stream,
          "a reduction of type " + std::to_string(number));
    };
    const auto reduce = [&](ncclRedOp_t op) {
      NCCL(ncclAllReduceConfig(in.at(), out.at(), kCount, type, op, comm, stream, nullptr));
    };
    const std::pair<ncclRedOp_t, double (*)(double, double)> plain[] = {
        {ncclSum, [](double a, double b) { return a + b; }},
        {ncclProd, [](double a, double b) { return a * b; }},
        {ncclMax, [](double a, double b) { return std::max(a, b); }},
        {ncclMin, [](double a, double b) { return std::min(a, b); }},
        {ncclAvg, [](double a, double b) { return (a + b) / 2; }}};
    for (const auto& each : plain) {
      reduce(each.first);
      expect_result(each.second);
    }

    // Each rank has a scalar of its own. One on the host is read at once.
    const double factors[] = {type >= ncclFloat16 ? 1.5 : 3, -1};
    std::string on_host = encode(type, 1, [&](std::size_t) { return factors[world.rank]; });
    ncclRedOp_t op = ncclSum;
    NCCL(ncclRedOpCreatePreMulSum(&op, on_host.data(), type, ncclScalarHostImmediate, comm));
    on_host.assign(on_host.size(), 0);
    NCCL(ncclGroupStart());
    reduce(op);
    NCCL(ncclRedOpDestroy(op, comm));
    NCCL(ncclGroupEnd());
    expect_result([&](double a, double b) { return a * factors[0] + b * factors[1]; });

    // One on the device is read at each replay.
    NCCL(ncclRedOpCreatePreMulSum(&op, scalar.at(), type, ncclScalarDevice, comm));
    const Graph graph(stream, [&] { reduce(op); });
    NCCL(ncclRedOpDestroy(op, comm));
    for (const double factor : {1.0, 2.0}) {
      scalar.write(
          0, 1, [&](std::size_t) { return world.rank == 0 ? factor : 1; }, stream);
      graph.replay(stream);
      expect_result([&](double a, double b) { return a * factor + b; });
    }
  }
  NCCL(ncclCommDestroy(comm));
}

void nested_groups(const World& world) {
  use_gpu();
  ncclComm_t comms[2] = {};
  const ncclUniqueId ids[] = {world.share_id("first"), world.share_id("second")};
  NCCL(ncclGroupStart());
  NCCL(ncclCommInitRank(&comms[0], world.size, ids[0], world.rank));
  NCCL(ncclCommInitRank(&comms[1], world.size, ids[1], world.size - 1 - world.rank));
  NCCL(ncclGroupEnd());

  const Stream streams[2];
  std::deque<CheckedCall> calls;
  for (const Kind kind : {Kind::Shift, Kind::AllReduce, Kind::AllGather}) {
    for (ncclComm_t comm : comms) calls.emplace_back(comm, kind, kLarge);
  }
  const auto issue_all = [&] {
    NCCL(ncclGroupStart());
    for (std::size_t i = 0; i < calls.size(); ++i) {
      // Ranks differ in which communicator's sends come first.
      calls[i < 2 ? (i + world.rank) % 2 : i].issue(streams[i / 3]);
    }
    NCCL(ncclGroupEnd());
  };
  for (CheckedCall& call : calls) call.prepare(1, streams[0]);
  issue_all();
  // The group holds all its streams, so either may read any result.
  for (const CheckedCall& call : calls) call.verify(streams[1]);

  const Graph graph(streams[0], [&] {
    order(streams[0], streams[1]);
    issue_all();
    order(streams[1], streams[0]);
  });
  for (CheckedCall& call : calls) call.prepare(2, streams[0]);
  graph.replay(streams[0]);
  for (const CheckedCall& call : calls) call.verify(streams[0]);

  // One communicator may be captured while the other is not, but not half of one.
  for (CheckedCall& call : calls) call.prepare(3, streams[0]);
  const Graph half(streams[0], [&] {
    for (const int uncaptured : {3, 4}) {
      NCCL(ncclGroupStart());
      calls[2].issue(streams[0]);
      calls[uncaptured].issue(streams[1]);
      NCCL_GIVES(uncaptured == 3 ? ncclSuccess : ncclInvalidUsage, ncclGroupEnd());
    }
  });
  calls[3].verify(streams[1]);
  half.replay(streams[0]);
  calls[2].verify(streams[0]);
  for (ncclComm_t comm : comms) NCCL(ncclCommDestroy(comm));
}

void wrong_calls(const World& world) {
  use_gpu();
  ncclComm_t comm = world.join("wrong"), other = world.join("other");
  const Stream stream;
  const Tensor data(ncclFloat32, 8);
  const auto reduce = [&](ncclComm_t on, std::size_t count, int type, int op, int root) {
    return ncclReduce(data.at(), data.at(), count, static_cast<ncclDataType_t>(type),
                      static_cast<ncclRedOp_t>(op), root, on, stream);
  };
  float half = 0.5F;
  ncclRedOp_t op = ncclSum;
  NCCL(ncclRedOpCreatePreMulSum(&op, &half, ncclFloat32, ncclScalarHostImmediate, comm));
  NCCL_GIVES(ncclInvalidArgument, reduce(nullptr, 1, ncclFloat32, ncclSum, 0));
  NCCL_GIVES(ncclInvalidArgument, reduce(comm, 1, ncclNumTypes, ncclSum, 0));
  NCCL_GIVES(ncclInvalidArgument, reduce(comm, SIZE_MAX, ncclFloat32, ncclSum, 0));
  NCCL_GIVES(ncclInvalidArgument, reduce(comm, 0, ncclFloat32, ncclSum, world.size));
  EXPECT(last_error_has("ncclReduce: there is no rank"));
  NCCL_GIVES(ncclInvalidArgument, reduce(comm, 1, ncclInt32, op, 0));
  NCCL_GIVES(ncclInvalidArgument, reduce(other, 1, ncclFloat32, op, 0));
  NCCL(ncclRedOpDestroy(op, comm));
  NCCL_GIVES(ncclInvalidArgument, reduce(comm, 1, ncclFloat32, op, 0));
  NCCL_GIVES(ncclInvalidArgument, ncclRedOpDestroy(ncclSum, comm));
  std::int64_t huge = INT64_MAX;
  NCCL_GIVES(ncclInvalidArgument,
             ncclRedOpCreatePreMulSum(&op, &huge, ncclInt64, ncclScalarHostImmediate, comm));
  NCCL_GIVES(ncclInvalidArgument,
             ncclAllReduce(nullptr, nullptr, 1, ncclFloat32, ncclSum, comm, stream));
  NCCL_GIVES(ncclInvalidUsage,
             ncclAllReduceConfig(data.at(), data.at(), 1, ncclFloat32, ncclSum, comm, stream,
                                 reinterpret_cast<const ncclCollConfig_t*>(&huge)));
  NCCL_GIVES(ncclInvalidUsage, ncclSend(data.at(), 1, ncclFloat32, world.rank, comm, stream));
  EXPECT(last_error_has("sends to itself"));
  NCCL_GIVES(ncclInvalidUsage, ncclGroupEnd());

  // A member's error comes back from the outermost end, and the group is dropped whole. Only rank
  // 0 tries, so a call that was launched would disagree with the next.
  if (world.rank == 0) {
    NCCL(ncclGroupStart());
    NCCL(ncclGroupStart());
    NCCL(reduce(comm, 8, ncclFloat32, ncclSum, 0));
    NCCL_GIVES(ncclInvalidArgument, reduce(comm, 8, ncclFloat32, ncclSum, -1));
    NCCL(ncclGroupEnd());
    NCCL_GIVES(ncclInvalidArgument, ncclGroupEnd());
    NCCL(ncclGroupStart());
    NCCL(reduce(comm, 8, ncclFloat32, ncclSum, 0));
    NCCL_GIVES(ncclInvalidUsage, ncclGroupSimulateEnd(nullptr));
  }
  check_it_works(comm);
  NCCL(ncclCommDestroy(other));
  NCCL_GIVES(ncclInvalidArgument, reduce(other, 1, ncclFloat32, ncclSum, 0));
  NCCL_GIVES(ncclInvalidArgument, ncclCommDestroy(other));
  NCCL(ncclCommDestroy(comm));
}

const Scenario kCollectives("collectives", every_collective);
const Scenario kOperators("operators", every_operator);
const Scenario kGroups("groups", nested_groups);
const Scenario kWrongCalls("wrong-calls", wrong_calls);

}  // namespace
}  // namespace drop_in_test
