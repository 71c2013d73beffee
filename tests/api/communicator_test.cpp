// The C++ API with real threads and real links: each rank is a thread of this process.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <future>
#include <meshccl/meshccl.hpp>
#include <nlohmann/json.hpp>
#include <numeric>
#include <thread>

#include "tests/support/catch.hpp"

namespace meshccl {
namespace {

using namespace std::chrono_literals;

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const std::string& value) : name_(name) {
    ::setenv(name, value.c_str(), 1);
  }
  ~ScopedVariable() { ::unsetenv(name_); }

 private:
  const char* name_;
};

// Catch's assertions are for the main thread only.
void expect(bool holds, const std::string& what) {
  if (!holds) throw std::logic_error("not so: " + what);
}

void expect_error(const std::function<void()>& call, const std::string& text) {
  std::string message = "no error";
  try {
    call();
  } catch (const Error& error) {
    message = error.what();
  }
  expect(message.find(text) != std::string::npos, "\"" + text + "\" is in: " + message);
}

void on_ranks(int size, const std::function<void(Communicator&)>& body) {
  const ScopedVariable root("MESHCCL_ROOT", "127.0.0.1:0");
  const ScopedVariable patience("MESHCCL_PEER_TIMEOUT", "20");
  const UniqueId id = UniqueId::create();
  std::vector<std::future<void>> ranks;
  ranks.reserve(size);
  for (int rank = 0; rank < size; ++rank) {
    ranks.push_back(std::async(std::launch::async, [&, rank] {
      Communicator comm = Communicator::from_id(id, rank, size, {60s});
      body(comm);
    }));
  }
  for (auto& rank : ranks) CHECK_NOTHROW(rank.get());
}

std::vector<int> ramp(int first, std::size_t count) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

bool is_sum_of_ramps(const std::vector<int>& sum, int ranks) {
  for (std::size_t i = 0; i < sum.size(); ++i) {
    if (sum[i] != ranks * int(i) + ranks * (ranks - 1) / 2) return false;
  }
  return true;
}

void check_all_reduce(Communicator& comm, std::size_t count) {
  std::vector<int> data = ramp(comm.rank(), count);
  comm.all_reduce(data, data);
  expect(is_sum_of_ramps(data, comm.size()), "the sum is right");
}

}  // namespace

TEST_CASE("groups split, run at once from several threads, and split again") {
  const ScopedVariable transport("MESHCCL_TRANSPORT", GENERATE("shm", "tcp"));
  const ScopedVariable threads("MESHCCL_THREADS", "2");
  on_ranks(4, [](Communicator& world) {
    Communicator row = world.split(world.rank() / 2, -world.rank());
    Communicator column = world.split(world.rank() % 2, 0);
    expect(row.rank() == 1 - world.rank() % 2 && row.size() == 2, "keys order the ranks");
    const auto work = [](Communicator* comm) {
      for (int i = 0; i < 40; ++i) check_all_reduce(*comm, i % 10 == 0 ? 300'001 : i);
    };
    auto rows = std::async(std::launch::async, work, &row);
    auto columns = std::async(std::launch::async, work, &column);
    work(&world);
    rows.get();
    columns.get();

    Communicator alone = row.split(row.rank() == 0 ? 5 : Communicator::kNoColor, 0);
    expect(bool(alone) == (row.rank() == 0), "no color gives no communicator");
    if (alone) check_all_reduce(alone, 7);
    expect_error([&] { world.split(world.rank() == 2 ? -7 : 0, 0); }, "rank 2 gave the color -7");
    check_all_reduce(world, 7);
  });
}

TEST_CASE("a started call advances while its caller makes no call") {
  std::promise<void> finished;
  on_ranks(2, [&](Communicator& comm) {
    const std::vector<int> input = ramp(comm.rank(), 3'000'001);
    std::vector<int> output(input.size());
    Request request = comm.start(Call::all_reduce(input, output));
    if (comm.rank() == 0) {
      expect(finished.get_future().wait_for(50s) == std::future_status::ready, "rank 1 finishes");
    }
    request.wait();
    if (comm.rank() == 1) finished.set_value();
    expect(request.test() && is_sum_of_ramps(output, 2), "the sum is right");
  });
}

TEST_CASE("grouped sends and receives cannot deadlock") {
  on_ranks(3, [](Communicator& comm) {
    const int next = (comm.rank() + 1) % 3, previous = (comm.rank() + 2) % 3;
    const std::vector<int> sent = ramp(comm.rank(), 500'000);
    std::vector<int> received(sent.size());
    comm.run(std::array{Call::send(sent, next), Call::receive(received, previous)});
    expect(received == ramp(previous, sent.size()), "the message is right");
    expect_error(
        [&] {
          comm.run(std::array{Call::send(received, next), Call::receive(received, previous)});
        },
        "overlap");
  });
}

TEST_CASE("an abort from another thread ends a wait on every rank, and shrink recovers") {
  on_ranks(3, [](Communicator& comm) {
    std::vector<int> data(1);
    Request never = comm.start(Call::receive(data, (comm.rank() + 1) % 3));
    expect(!never.wait_for(5ms), "nothing is sent");
    Communicator other = comm.subgroup(std::array{0, 1, 2});
    other.barrier();
    auto aborter = std::async(std::launch::async, [&] {
      std::this_thread::sleep_for(30ms);
      if (comm.rank() == 1) comm.abort("enough");
    });
    expect_error([&] { never.wait(); }, "rank 1 aborted the communicator: enough");
    expect_error([&] { comm.barrier(); }, "enough");
    check_all_reduce(other, 5);
    if (comm.rank() == 1) return;
    Communicator rest = comm.shrink(std::array{1});
    check_all_reduce(rest, 100'000);
  });
}

TEST_CASE("a timeout names the rank that has not arrived") {
  std::promise<void> timed_out;
  on_ranks(2, [&](Communicator& comm) {
    if (comm.rank() == 1) return timed_out.get_future().wait();
    comm.set_timeout(300ms);
    auto done = std::shared_ptr<void>(nullptr, [&](void*) { timed_out.set_value(); });
    expect_error([&] { comm.barrier(); }, "not arrived: rank 1");
  });
}

TEST_CASE("the last communicator does not linger after an abort, though its peer stays") {
  std::promise<void> gone;
  on_ranks(2, [&](Communicator& comm) {
    if (comm.rank() == 1) {
      gone.get_future().wait();
      return expect_error([&] { comm.barrier(); }, "rank 0 aborted");
    }
    // With this job's peer timeout it would linger for 5 s or more.
    const auto began = std::chrono::steady_clock::now();
    comm.abort();
    comm = {};
    const auto took = std::chrono::steady_clock::now() - began;
    gone.set_value();
    expect(took < 4s, "it left at once");
  });
}

TEST_CASE("a shrink with no list keeps the ranks that are still there") {
  on_ranks(3, [](Communicator& comm) {
    if (comm.rank() == 1) return comm.abort();
    Communicator rest = comm.shrink();
    expect(rest.size() == 2 && comm.failed_ranks() == std::vector{1}, "rank 1 is out");
    check_all_reduce(rest, 100'000);
  });
}

TEST_CASE("polling serves the links, and a call that is only tested gets its plan") {
  on_ranks(2, [](Communicator& comm) {
    std::vector<int> data = ramp(comm.rank(), 200'003);
    Request request = comm.start(Call::all_reduce(data, data));
    while (!request.test()) comm.poll();
    expect(is_sum_of_ramps(data, 2), "the sum is right");
  });
}

TEST_CASE("an empty communicator and bad rank lists are refused") {
  CHECK_THROWS_WITH(Communicator().barrier(), has_text("empty"));
  on_ranks(1, [](Communicator& comm) {
    expect_error([&] { comm.subgroup(std::array{0, 0}); }, "listed twice");
    expect_error([&] { comm.shrink(std::array{0}); }, "not among");
    expect_error([&] { (void)comm.allocate(std::size_t(-1)); }, "cannot allocate");
  });
}

TEST_CASE("counters and the trace record what ran") {
  std::string folder = "/tmp/meshccl-trace-XXXXXX";
  REQUIRE(::mkdtemp(folder.data()) != nullptr);
  {
    const ScopedVariable trace("MESHCCL_TRACE", folder);
    on_ranks(2, [](Communicator& comm) {
      const std::shared_ptr<void> memory = comm.allocate(1 << 20);
      const std::span data(static_cast<int*>(memory.get()), 1 << 18);
      std::fill(data.begin(), data.end(), comm.rank());
      comm.broadcast(data, data, 1);
      const LinkCounters link = comm.links().at(0);
      expect(link.up && link.peer == 1 - comm.rank(), "the link is up");
      expect((comm.rank() == 1 ? link.bytes_sent : link.bytes_received) > 1 << 20, "it counted");
      expect(comm.explain(Collective::Broadcast, 1 << 20).bound_gbps > 0, "there is a bound");
      comm.subgroup(std::array{0, 1}).barrier();
      if (comm.rank() == 0) comm.abort("a \"quoted\"\nreason");
    });
  }
  for (const char* name : {"/rank-1.json", "/rank-0.json"}) {
    const auto events = nlohmann::json::parse(std::ifstream(folder + name));
    CHECK(events.at(1).at("name") == "broadcast");
    CHECK(events.at(1).at("dur") > 0);
    ::unlink((folder + name).c_str());
  }
  ::rmdir(folder.c_str());
}

#ifdef __linux__
TEST_CASE("GPU memory is refused once CUDA is loaded") {
  void* cuda = ::dlopen(FAKE_CUDA, RTLD_NOW);
  REQUIRE(cuda != nullptr);
  const auto driver = [&](const char* name, auto... arguments) {
    REQUIRE(reinterpret_cast<int (*)(decltype(arguments)...)>(::dlsym(cuda, name))(arguments...) ==
            0);
  };
  void* context = nullptr;
  float* memory = nullptr;
  driver("cuInit", 0U);
  driver("cuCtxCreate_v2", &context, 0U, 0);
  driver("cuMemAlloc_v2", &memory, 4 * sizeof(float));
  const std::span device(memory, 4);
  on_ranks(1, [&](Communicator& comm) {
    std::vector<float> host(4);
    comm.all_reduce(host, host);
    expect_error([&] { comm.all_reduce(host, device); }, "the output is in GPU memory");
  });
}
#endif

}  // namespace meshccl
