// Scenarios in which the caller is at fault.
#include <fmt/format.h>

#include <thread>

#include "tests/e2e/driver.hpp"

namespace meshccl::e2e {
namespace {

void expect_refusal(Communicator& comm, const Call& call, const std::string& cause) {
  try {
    comm.run(call);
  } catch (const Error& error) {
    const bool names_cause = std::string(error.what()).find(cause) != std::string::npos;
    return expect(error.code() == ErrorCode::InvalidArgument && names_cause,
                  fmt::format("expected \"{}\" in: {}", cause, error.what()));
  }
  expect(false, "nothing refused: " + cause);
}

// The last rank does something other than the rest.
void make_mistake(Communicator& comm, const std::string& mistake, std::size_t count) {
  const bool is_odd = comm.rank() == comm.size() - 1;
  std::vector<float> in(2 * count * comm.size()), out(in.size());
  Call call = Call::all_reduce(std::span(in).first(count), std::span(out).first(count));
  if (mistake == "root") {
    call = Call::broadcast(call.input, call.output, is_odd ? comm.rank() : 0);
  } else if (mistake == "blocks") {
    std::vector<std::size_t> counts(comm.size(), count);
    if (is_odd) counts[0] += 1;
    return comm.run(Call::all_gather_v(call.input, out, {counts}));
  } else if (mistake == "color") {
    comm.split(is_odd ? -7 : 0, 0);
  } else if (is_odd && mistake == "count") {
    call.input.count = call.output.count = count + 1;
  } else if (is_odd && mistake == "type") {
    call.input.type = call.output.type = DataType::Int32;
  } else if (is_odd && mistake == "operator") {
    call.reduction = ReduceOp::Max;
  } else if (is_odd && mistake == "collective") {
    call = Call::broadcast(call.input, call.output, 0);
  } else if (is_odd && mistake == "abort") {
    std::thread([&] { comm.abort("out of memory"); }).join();
  } else if (is_odd && mistake == "late") {
    for (;; comm.check()) std::this_thread::sleep_for(std::chrono::milliseconds(20));
  } else if (mistake == "late") {
    comm.set_timeout(std::chrono::milliseconds(500));
  }
  comm.run(call);
}

}  // namespace

// A refused call starts nothing, so the job goes on.
void refusals(const Words&) {
  Communicator comm = Communicator::from_env();
  std::vector<float> memory(16 * comm.size());
  const std::span<float> all(memory), in = all.first(4), out = all.last(4);
  const Buffer null(nullptr, 4, DataType::Float32);
  if (comm.rank() == 0) {
    expect_refusal(comm, Call::all_reduce(null, out), "input is null");
    expect_refusal(comm, Call::all_reduce(in, null), "output is null");
    expect_refusal(comm, Call::all_reduce(in, all.subspan(1, 4)), "overlap");
    expect_refusal(comm, Call::all_gather(all.subspan(1, 16), all), "overlap");
    expect_refusal(comm, Call::broadcast(in, out, comm.size()), "root");
    expect_refusal(comm, Call::broadcast(in, out, -1), "root");
    expect_refusal(comm, Call::send(in, comm.size()), "peer");
    expect_refusal(comm, Call::all_reduce(in, all.last(5)), "5");
    expect_refusal(comm, Call::all_reduce(in, out, ReduceOp::BitXor), "xor");
  }
  CheckedCall(comm, {.count = 1000}).run();
}

// MISTAKE COUNT. A rank whose small call has already returned gets its error at the next.
void disagree(const Words& words) {
  Communicator comm = Communicator::from_env();
  comm.barrier();
  make_mistake(comm, words.at(0), std::stoull(words.at(1)));
  comm.barrier();
}

}  // namespace meshccl::e2e
