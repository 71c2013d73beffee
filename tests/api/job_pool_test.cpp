// Communicators that share a job. Each pool stands for a process, and each rank is a thread.
#include <meshccl/job_pool.hpp>
#include <numeric>

#include "lib/os/socket.hpp"
#include "tests/join/environment.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::pool_test {

using Sizes = std::vector<std::size_t>;
using testing::errors_of;
using testing::OnlyVariables;

const std::string kPatience = "MESHCCL_PEER_TIMEOUT=20";

std::string free_root() {
  const os::Descriptor listener = os::listen_tcp({os::IpAddress::loopback()});
  return "127.0.0.1:" + std::to_string(os::local_address(listener.get()).port);
}

/// Checks the order of the ranks, and gives the size of the job that the communicator is part of.
std::size_t join_and_gather(JobPool& pool, const UniqueId& id, int rank, int size) {
  Communicator comm = pool.from_id(id, rank, size);
  std::vector<int> all(size), expected(size);
  std::iota(expected.begin(), expected.end(), 0);
  comm.all_gather(std::array{rank}, all);
  if (all != expected || comm.rank() != rank) throw std::logic_error("the ranks are out of order");
  return comm.links().size() + 1;
}

Sizes job_sizes(const std::vector<JobPool*>& members, const UniqueId& id = UniqueId::create()) {
  const int size = static_cast<int>(members.size());
  Sizes sizes(size);
  const auto errors = errors_of(
      size, [&](int rank) { sizes[rank] = join_and_gather(*members[rank], id, rank, size); });
  CHECK(errors == std::vector<std::string>(size));
  return sizes;
}

/// Pools leave together, as processes would; one by one, each would linger for the others.
struct Pools {
  explicit Pools(int count) {
    for (int i = 0; i < count; ++i) add();
  }
  ~Pools() {
    errors_of(static_cast<int>(all.size()), [&](int i) { all[i].reset(); });
  }
  void add(const Options& options = {}) { all.push_back(std::make_unique<JobPool>(options)); }
  JobPool* operator[](int i) { return all[i].get(); }

  std::vector<std::unique_ptr<JobPool>> all;
};

TEST_CASE("a fresh id shares the largest job that holds all its ranks, or else makes one") {
  const OnlyVariables variables{kPatience};
  Pools p(4);
  CHECK(job_sizes({p[0], p[1]}) == Sizes{2, 2});
  CHECK(job_sizes({p[0], p[1], p[2]}) == Sizes{3, 3, 3});
  CHECK(job_sizes({p[1], p[0]}) == Sizes{3, 3});
  CHECK(job_sizes({p[2], p[0]}) == Sizes{3, 3});
  CHECK(job_sizes({p[2]}) == Sizes{3});
  CHECK(job_sizes({p[2], p[3]}) == Sizes{2, 2});
  // Each of these has a job, and no job has both.
  CHECK(job_sizes({p[3], p[0]}) == Sizes{2, 2});
  CHECK(job_sizes({p[0], p[1], p[0], p[2]}) == Sizes{4, 4, 4, 4});
  CHECK(job_sizes({p[0], p[1]}) == Sizes{3, 3});
}

TEST_CASE("a pool's job outlives the failure of a communicator") {
  const OnlyVariables variables{kPatience};
  Pools p(3);
  const UniqueId id = UniqueId::create();
  errors_of(3, [&](int rank) { p[rank]->from_id(id, rank, 3).abort(); });
  CHECK(job_sizes({p[2], p[1]}) == Sizes{3, 3});
}

TEST_CASE("the first communicators join the whole job, in whatever order they meet") {
  const OnlyVariables variables{kPatience, "MESHCCL_ROOT=" + free_root(), "MESHCCL_SIZE=3",
                                "RANK=7", "WORLD_SIZE=9"};
  Pools p(3);
  // Pool 0 waits for pool 1, which first needs pool 2 and the whole job.
  const UniqueId early = UniqueId::create(), late = UniqueId::create();
  Sizes sizes(3);
  CHECK(errors_of(3, [&](int i) {
          if (i != 0) sizes[i] = join_and_gather(*p[i], early, i - 1, 2);
          if (i != 2) sizes[i] = join_and_gather(*p[i], late, i, 2);
        }) == std::vector<std::string>(3));
  CHECK(sizes == Sizes{3, 3, 3});

  SECTION("a restarted process does not wait for the others to join again") {
    p.add({.timeout = std::chrono::seconds(6)});
    CHECK(job_sizes({p[0], p[3]}) == Sizes{2, 2});
    // Its own attempt ends by the timeout, which must come before the environment goes.
    CHECK_THROWS_WITH(p[3]->from_id(UniqueId::create(), 0, 1),
                      has_text("MESHCCL_SIZE=3") && has_text("2 of 3 processes never joined"));
  }
}

TEST_CASE("a pool's log is not called once it is gone, though its join of the whole job goes on") {
  const OnlyVariables plain{kPatience};
  JobPool outsider;
  const OnlyVariables variables{kPatience, "MESHCCL_ROOT=" + free_root(), "MESHCCL_SIZE=2"};
  const auto lines = std::make_shared<std::atomic<int>>(0);
  auto pool = std::make_unique<JobPool>(
      Options{.log = [lines](LogLevel, const std::string&) { ++*lines; }});
  CHECK(job_sizes({pool.get(), &outsider}) == Sizes{2, 2});
  errors_of(2, [&](int i) { i == 0 ? pool.reset() : outsider.close(); });
  CHECK(lines->exchange(0) > 0);

  CHECK(JobPool().from_id(UniqueId::create(), 0, 1).size() == 1);
  // The joining thread has the last copies of the log.
  while (lines.use_count() > 1) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  CHECK(*lines == 0);
}

TEST_CASE("an id can name its root, and be used again") {
  const OnlyVariables variables{kPatience};
  Pools p(2);
  const UniqueId id = UniqueId::at(free_root());
  CHECK(job_sizes({p[0], p[1]}, id) == Sizes{2, 2});
  CHECK(job_sizes({p[1], p[0]}, id) == Sizes{2, 2});
  CHECK_THROWS_WITH(UniqueId::at("nowhere"), has_text("HOST:PORT"));
  CHECK_THROWS_WITH(UniqueId::at(std::string(130, 'a') + ":1"), has_text("too long"));
  CHECK_THROWS_WITH(UniqueId::create_on([](const std::string&) { return false; }),
                    has_text("choose among") && has_text("lo"));
}

}  // namespace meshccl::pool_test
