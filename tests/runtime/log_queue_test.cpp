#include "lib/runtime/log_queue.hpp"

#include <future>
#include <vector>

#include "tests/support/catch.hpp"

namespace meshccl::runtime {

TEST_CASE("a stuck log callback holds up no thread that logs, and the lost lines are counted") {
  std::promise<void> unstuck, counted;
  const std::shared_future<void> stuck = unstuck.get_future();
  std::vector<std::string> lines;
  const auto sink = [&](LogLevel, const std::string& line) {
    stuck.wait();
    lines.push_back(line);
    if (line.find("lost") != std::string::npos) counted.set_value();
  };
  {
    const os::Log log = queued({LogLevel::Warn, 0, sink});
    log(LogLevel::Debug, "filtered out");
    for (std::size_t i = 0; i < kMaxQueuedLines + 50; ++i) log(LogLevel::Info, std::to_string(i));
    unstuck.set_value();
    REQUIRE(counted.get_future().wait_for(std::chrono::minutes(1)) == std::future_status::ready);
  }
  REQUIRE(lines.size() == kMaxQueuedLines + 1);
  for (std::size_t i = 0; i < kMaxQueuedLines; ++i) REQUIRE(lines[i] == std::to_string(i));
  CHECK_THAT(lines.back(), has_text("50 lines"));
}

}  // namespace meshccl::runtime
