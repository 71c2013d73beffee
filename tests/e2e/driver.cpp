// usage: e2e_driver SCENARIO [WORD...]
#include "tests/e2e/driver.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <future>
#include <list>
#include <map>

#include "lib/reduce/reduce.hpp"

namespace meshccl::e2e {
namespace {

constexpr std::size_t kGuardBytes = 64;
constexpr std::byte kGuard{0xa5};

}  // namespace

void say(const std::string& line) {
  std::fputs((line + "\n").c_str(), stdout);
  std::fflush(stdout);
}

void expect(bool holds, const std::string& otherwise) {
  if (!holds) throw std::logic_error(otherwise);
}

CheckedCall::CheckedCall(Communicator& comm, const bench::Case& what)
    : comm_(comm),
      case_(what),
      buffers_(what, comm.rank(), comm.size()),
      memory_(buffers_.bytes() + 2 * kGuardBytes, kGuard) {
  buffers_.bind(memory_.data() + kGuardBytes);
  buffers_.prepare();
}

void CheckedCall::run() {
  buffers_.calls().size() == 1 ? comm_.run(buffers_.calls()[0]) : comm_.run(buffers_.calls());
  check();
}

void CheckedCall::start() {
  for (const Call& call : buffers_.calls()) requests_.push_back(comm_.start(call));
}

void CheckedCall::finish() {
  for (Request& request : requests_) request.wait();
  check();
}

void CheckedCall::check() const {
  const std::size_t wrong = buffers_.count_wrong();
  const auto guards = std::count(memory_.begin(), memory_.begin() + kGuardBytes, kGuard) +
                      std::count(memory_.end() - kGuardBytes, memory_.end(), kGuard);
  if (wrong == 0 && guards == 2 * kGuardBytes) return;
  throw std::logic_error(fmt::format("{} on rank {} of {}: {} wrong elements, {} guards changed",
                                     case_.describe(), comm_.rank(), comm_.size(), wrong,
                                     2 * kGuardBytes - guards));
}

std::vector<bench::Kind> every_kind() {
  std::vector<bench::Kind> kinds;
  for (const bench::Kind kind : bench::all_kinds()) {
    kinds.push_back(kind);
    if (kind.spread == bench::Spread::Equal) continue;
    kinds.push_back({kind.collective, bench::Spread::Ragged});
  }
  return kinds;
}

bench::Case random_case(SeededRandom& random, bench::Kind kind, std::size_t count, int ranks) {
  bench::Case what{kind, count};
  do {
    what.type = static_cast<DataType>(random.below(static_cast<int>(DataType::Uint16) + 1));
    what.op = static_cast<ReduceOp>(random.below(static_cast<int>(ReduceOp::PreMulSum) + 1));
  } while (!reduce::can_reduce(what.type, what.op));
  what.root = random.below(ranks);
  what.in_place = random.below(2) == 0;
  what.seed = random.next();
  return what;
}

void run_mixture(Communicator& comm, SeededRandom& random, int calls, std::size_t most) {
  const std::vector<bench::Kind> kinds = every_kind();
  while (calls > 0) {
    std::list<CheckedCall> batch;
    for (int more = 1 + random.below(4); more > 0; --more, --calls) {
      const bench::Kind kind = kinds[random.below(static_cast<int>(kinds.size()))];
      const std::size_t limit = most / comm.size() >> (4 * random.below(3));
      const std::size_t count = random.next() % (limit + 1);
      batch.emplace_back(comm, random_case(random, kind, count, comm.size()));
    }
    if (batch.size() == 1) {
      batch.front().run();
      continue;
    }
    for (CheckedCall& call : batch) call.start();
    for (CheckedCall& call : batch) call.finish();
  }
}

void run_in_groups(Communicator& comm, SeededRandom& random, int calls, std::size_t most) {
  Communicator across = comm.split(comm.rank() % 2, -comm.rank());
  Communicator along = comm.split(comm.rank() / 2, comm.rank());
  expect(across.rank() == (comm.size() - 1 - comm.rank()) / 2, "split ignored its keys");
  SeededRandom first(random.next()), second(random.next());
  auto other = std::async(std::launch::async, [&] { run_mixture(across, first, calls, most); });
  run_mixture(along, second, calls, most);
  other.get();
}

}  // namespace meshccl::e2e

int main(int argc, char** argv) {
  using namespace meshccl::e2e;
  const std::map<std::string, void (*)(const Words&)> scenarios = {
      {"matrix", matrix},     {"groups", groups}, {"rounding", rounding}, {"refusals", refusals},
      {"disagree", disagree}, {"load", load},     {"cycles", cycles},     {"doomed", doomed}};
  try {
    expect(argc >= 2 && scenarios.contains(argv[1]), "name a scenario");
    scenarios.at(argv[1])(Words(argv + 2, argv + argc));
    say("passed");
    return 0;
  } catch (const meshccl::Error& error) {
    say(fmt::format("error {}: {}", static_cast<int>(error.code()), error.what()));
    return 3;
  } catch (const std::exception& error) {
    say(fmt::format("FAILED: {}", error.what()));
    return 1;
  }
}
