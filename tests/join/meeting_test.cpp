// Ranks are threads, and meet on loopback.
#include <condition_variable>
#include <mutex>

#include "lib/control/gate.hpp"
#include "lib/control/meeting.hpp"
#include "lib/join/link_connector.hpp"
#include "tests/join/environment.hpp"
#include "tests/join/links.hpp"
#include "tests/support/catch.hpp"

namespace meshccl {
namespace {

using testing::await_connections;
using testing::errors_of;
using testing::kPatience;
using Errors = std::vector<std::string>;

const os::Log kSilentLog{.sink = [](LogLevel, const std::string&) {}};
constexpr control::Secret kTestKey = {7};

std::uint16_t free_port() {
  return os::local_address(os::listen_tcp({os::IpAddress::loopback()}).get()).port;
}

control::Invitation invite(int rank, int size, std::uint16_t port) {
  return {rank, size, kTestKey, "127.0.0.1", port};
}

os::Descriptor connect_when_listening(std::uint16_t port) {
  for (;; std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    os::Descriptor socket = os::connect_tcp({{os::IpAddress::loopback(), port}});
    pollfd query{socket.get(), POLLOUT, 0};
    if (socket && ::poll(&query, 1, -1) == 1 && os::pending_error(socket.get()) == 0) return socket;
  }
}

// Silent callers beyond what a gate holds, garbage, a huge length and half a message.
std::vector<os::Descriptor> send_strays(std::uint16_t port) {
  std::vector<os::Descriptor> strays;
  for (const std::string& bytes : {std::string("GET / HTTP/1.1\r\n\r\n"), std::string(64, '\xff'),
                                   std::string("\x40\0\0\0half", 8), std::string(64, '\0')}) {
    strays.push_back(connect_when_listening(port));
    ::send(strays.back().get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
  }
  while (strays.size() < 400) strays.push_back(connect_when_listening(port));
  return strays;
}

class MemoryStore final : public Store {
 public:
  void set(const std::string& key, const std::string& value) override {
    const std::lock_guard lock(mutex_);
    values_[key] = value;
    changed_.notify_all();
  }
  std::string get(const std::string& key) override {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return values_.count(key) != 0; });
    return values_[key];
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<std::string, std::string> values_;
};

TEST_CASE("the handshake admits only the same key and version") {
  const auto shake = [](const control::Secret& key, std::uint32_t version) {
    control::ListenerHandshake listener(kTestKey);
    control::CallerHandshake caller(key, "me", version);
    const control::HandshakeResult result = listener.check(caller.respond(listener.challenge()));
    CHECK(caller.check(listener.verdict()) == result);
    CHECK(listener.claim() == (result == control::HandshakeResult::Accepted ? "me" : ""));
    return result;
  };
  CHECK(shake(kTestKey, transport::kWireVersion) == control::HandshakeResult::Accepted);
  CHECK(shake({8}, transport::kWireVersion) == control::HandshakeResult::WrongKey);
  CHECK(shake(kTestKey, transport::kWireVersion + 1) == control::HandshakeResult::WrongVersion);

  control::ListenerHandshake first(kTestKey), second(kTestKey);
  control::CallerHandshake caller(kTestKey, "me");
  const std::string response = caller.respond(first.challenge());
  CHECK(second.check(response) == control::HandshakeResult::WrongKey);  // A replay.
  CHECK(caller.check(response.substr(response.size() - 32)) ==
        control::HandshakeResult::WrongKey);  // An echo.
}

TEST_CASE("the root hands out ranks, and the port serves the next job at once") {
  const std::uint16_t port = free_port();
  std::vector<std::vector<int>> seen(4);
  CHECK(errors_of(4, [&](int index) {
          for (int job = 0; job < 5; ++job) {
            control::Meeting meeting(invite(control::kAnyRank, 4, port), kPatience, kSilentLog);
            seen[index] = meeting.gather(meeting.rank() * 10 + job);
            meeting.finish();
          }
        }) == Errors(4));
  CHECK(seen == std::vector<std::vector<int>>(4, {4, 14, 24, 34}));
}

TEST_CASE("every rank is told why a meeting failed") {
  const std::uint16_t port = free_port();
  const auto expect = [&](int count, const std::string& text,
                          const std::function<void(int)>& body) {
    for (const std::string& error : errors_of(count, body)) CHECK_THAT(error, has_text(text));
  };
  const auto attend = [&](int rank, int size) {
    control::Meeting(invite(rank, size, port), kPatience, kSilentLog).finish();
  };
  SECTION("a duplicate rank") {
    expect(3, "duplicate rank 1", [&](int index) { attend(std::min(index, 1), 3); });
  }
  SECTION("a second rank 0") {
    expect(2, "duplicate rank 0", [&](int) { attend(0, 2); });
  }
  SECTION("different sizes") {
    expect(2, "disagree on the job's size", [&](int index) { attend(index, 2 + index); });
  }
  SECTION("ranks that never come") {
    expect(2, "ranks 1, 3 of 4 never joined", [&](int index) {
      control::Meeting(invite(2 * index, 4, port), std::chrono::seconds(index == 0 ? 60 : 1),
                       kSilentLog);
    });
  }
  SECTION("no root") {
    expect(1, "rank 0 never joined", [&](int) {
      control::Meeting(invite(1, 2, port), std::chrono::milliseconds(50), kSilentLog);
    });
  }
  SECTION("a rank that is restarted once the job has joined") {
    const int restarted = GENERATE(0, 1);
    REQUIRE(errors_of(2, [&](int rank) { attend(rank, 2); }) == Errors(2));
    expect(1, "the job may be running already", [&](int) {
      control::Meeting(invite(restarted, 2, port), std::chrono::milliseconds(300), kSilentLog);
    });
  }
  SECTION("a rank that dies or fails") {
    const bool says_why = GENERATE(false, true);
    const Errors errors = errors_of(3, [&](int rank) {
      control::Meeting meeting(invite(rank, 3, port), kPatience, kSilentLog);
      if (rank != 1) meeting.finish();
      if (says_why) meeting.report_failure(ErrorCode::System, "disk on fire");
    });
    for (const int rank : {0, 2}) {
      CHECK_THAT(errors[rank],
                 has_text("rank 1 on") && has_text(says_why ? "disk on fire" : "died"));
    }
  }
}

TEST_CASE("strangers at the root disturb nothing") {
  const std::uint16_t port = free_port();
  std::string other_job;
  CHECK(errors_of(2, [&](int rank) {
          std::vector<os::Descriptor> strays;
          if (rank == 1) {
            strays = send_strays(port);
            other_job = errors_of(1, [&](int) {
              control::Meeting({1, 2, {9}, "127.0.0.1", port}, kPatience, kSilentLog);
            })[0];
            control::MessageStream newer(connect_when_listening(port));
            control::CallerHandshake handshake(kTestKey, control::encode(control::Arrival{1, 2}),
                                               transport::kWireVersion + 1);
            newer.send(
                handshake.respond(newer.receive_by(os::deadline_in(kPatience)).value_or("")));
            newer.receive_by(os::deadline_in(kPatience));
          }
          control::Meeting(invite(rank, 2, port), kPatience, kSilentLog).finish();
        }) == Errors(2));
  CHECK_THAT(other_job, has_text("MESHCCL_TOKEN"));
}

TEST_CASE("ranks join by id or store, and get one working link each pair") {
  const std::string transport = GENERATE("shm", "tcp");
  const bool by_store = GENERATE(false, true);
  const testing::OnlyVariables variables({"MESHCCL_TRANSPORT=" + transport});
  MemoryStore store;
  const UniqueId id = by_store ? UniqueId{} : UniqueId::create();
  std::vector<join::Job> jobs(3);
  std::vector<std::map<LinkId, testing::Greeter>> greeters(3);
  REQUIRE(errors_of(3, [&](int rank) {
            join::Job& job = jobs[rank] = by_store ? join::join_from_store(store, rank, 3, {})
                                                   : join::join_from_id(id, rank, 3, {});
            greeters[rank] = testing::greet_over(job, job.network->links_of[rank]);
          }) == Errors(3));
  for (int rank = 0; rank < 3; ++rank) {
    CHECK(jobs[rank].topology == jobs[0].topology);
    CHECK(greeters[rank].size() == 2);
    CHECK(greeters[rank].begin()->second.link().traits().transport == transport);
  }
  CHECK_THROWS_WITH(join::join_from_id(id, 0, 3, {}),
                    has_text(by_store ? "not a unique id" : "make a new id"));
}

struct ConnectorPair {
  explicit ConnectorPair(join::Medium medium) {
    const std::string tag =
        "test" + std::to_string(control::short_digest("", control::random_secret()));
    std::array<join::ConnectorSetup, 2> setups;
    for (int rank = 0; rank < 2; ++rank) {
      // A large job only stretches the time limits, for a loaded machine.
      setups[rank] = {.rank = rank, .key = kTestKey, .ranks = 120, .local_ranks = 2};
      setups[rank].listeners.push_back(os::listen_tcp({os::IpAddress::loopback()}));
      setups[rank].local_listener = std::make_unique<os::LocalListener>(tag + std::to_string(rank));
      ports[rank] = os::local_address(setups[rank].listeners[0].get()).port;
    }
    for (int rank = 0; rank < 2; ++rank) {
      setups[rank].paths[0] = {1 - rank,
                               medium,
                               0,
                               "the peer",
                               tag + std::to_string(1 - rank),
                               {{os::IpAddress::loopback(), ports[1 - rank]}}};
      ends[rank] = join::start_connector(std::move(setups[rank]));
    }
  }

  /// Both ends must get exactly one connection, and the same.
  bool connects() {
    std::vector<testing::Greeter> greeters;
    for (int rank = 0; rank < 2; ++rank) {
      std::vector<transport::Connection> got = await_connections(*ends[rank], 1);
      if (got.size() != 1 || !got[0].link) return false;
      greeters.emplace_back(std::move(got[0]), rank, 1 - rank);
    }
    for (const os::Deadline deadline = os::deadline_in(kPatience); !os::has_passed(deadline);) {
      const bool first = greeters[0].step();
      if (greeters[1].step() && first) return true;
    }
    return false;
  }

  std::array<std::unique_ptr<transport::Connector>, 2> ends;
  std::array<std::uint16_t, 2> ports{};
};

TEST_CASE("either end of a link may dial again, or both at once") {
  ConnectorPair pair(GENERATE(join::Medium::Tcp, join::Medium::Shm));
  for (int round = 0; round < 45; ++round) {
    if (round % 3 != 0) pair.ends[0]->dial(0);
    if (round % 3 != 1) pair.ends[1]->dial(0);
    REQUIRE(pair.connects());
  }
  pair.ends[1].reset();
  pair.ends[0]->dial(0);
  const std::vector<transport::Connection> last = await_connections(*pair.ends[0], 1);
  REQUIRE(last.size() == 1);
  CHECK((last[0].refused && !last[0].link));
  CHECK_THAT(last[0].error, has_text("the peer"));
}

TEST_CASE("strangers at a rank's listener disturb nothing") {
  ConnectorPair pair(join::Medium::Tcp);
  const std::vector<os::Descriptor> strays = send_strays(pair.ports[0]);
  control::Caller impostor(connect_when_listening(pair.ports[0]), {9},
                           control::encode(control::LinkClaim{0, 1}));
  while (impostor.advance() < control::Caller::State::Accepted) std::this_thread::yield();
  CHECK(impostor.rejection() == control::HandshakeResult::WrongKey);
  pair.ends[1]->dial(0);
  CHECK(pair.connects());
}

TEST_CASE("a refusal is no death while the peer listens elsewhere") {
  const os::Descriptor elsewhere = os::listen_tcp({os::IpAddress::loopback()});
  join::ConnectorSetup setup{.ranks = 120};
  setup.paths[0] = {.peer = 1,
                    .route = {{os::IpAddress::loopback(), free_port()}},
                    .second_opinion = os::local_address(elsewhere.get())};
  const std::unique_ptr<transport::Connector> connector = join::start_connector(std::move(setup));
  connector->dial(0);
  const std::vector<transport::Connection> got = await_connections(*connector, 1);
  REQUIRE(got.size() == 1);
  CHECK((!got[0].refused && !got[0].link));
}

}  // namespace
}  // namespace meshccl
