#include "lib/runtime/log_queue.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

namespace meshccl::runtime {
namespace {

using namespace std::chrono_literals;

// A thread that logs waits for its line, which thus comes before the error that follows it, and
// before any exit. These waits may take only so much of each period.
constexpr std::chrono::milliseconds kLinePatience{20}, kPatiencePeriod{500};
// When the log ends, the lines that still wait get this long.
constexpr std::chrono::milliseconds kLastLinesPatience{100};

// The writing thread shares this, since it may be stuck on stderr for longer than the log lives.
struct Lines {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<std::pair<LogLevel, std::string>> waiting;  ///< The first may be being written.
  std::size_t lost = 0;
  bool closed = false;
};

void write_line(const os::Log& target, LogLevel level, const std::string& line) {
  try {
    if (target.sink) return target.sink(level, line);
    // This avoids stdio, whose lock a stuck thread would hold against the program's exit.
    constexpr const char* kNames[] = {"error", "warning", "info", "debug"};
    const std::string text = fmt::format("meshccl {}: rank {}: {}\n",
                                         kNames[static_cast<int>(level)], target.rank, line);
    [[maybe_unused]] const auto written = ::write(STDERR_FILENO, text.data(), text.size());
  } catch (...) {
    // There is nowhere left to report a log that fails.
  }
}

void write_lines(const std::shared_ptr<Lines>& lines, const os::Log& target) {
  std::unique_lock lock(lines->mutex);
  for (;;) {
    lines->changed.wait(lock, [&] { return lines->closed || !lines->waiting.empty(); });
    if (lines->closed) return;
    const auto [level, line] = lines->waiting.front();
    lock.unlock();
    write_line(target, level, line);
    lock.lock();
    lines->waiting.pop_front();
    if (lines->lost > 0 && lines->waiting.empty()) {
      lines->waiting.emplace_back(
          LogLevel::Warn,
          fmt::format("{} lines of this log were lost, because it was read too slowly",
                      std::exchange(lines->lost, 0)));
    }
    lines->changed.notify_all();
  }
}

class LogQueue {
 public:
  explicit LogQueue(const os::Log& target)
      : calls_back_(target.sink != nullptr), writer_(write_lines, lines_, target) {}

  ~LogQueue() {
    std::unique_lock lock(lines_->mutex);
    const bool drained = drain(lock, std::chrono::steady_clock::now() + kLastLinesPatience);
    lines_->closed = true;
    lines_->changed.notify_all();
    lock.unlock();
    // A callback may use what its owner is about to destroy, so one that is running must end.
    drained || calls_back_ ? writer_.join() : writer_.detach();
  }

  void add(LogLevel level, const std::string& line) {
    std::unique_lock lock(lines_->mutex);
    if (lines_->waiting.size() >= kMaxQueuedLines) return void(++lines_->lost);
    lines_->waiting.emplace_back(level, line);
    lines_->changed.notify_all();
    const auto now = std::chrono::steady_clock::now();
    if (now - period_began_ > kPatiencePeriod) {
      period_began_ = now;
      patience_ = kLinePatience;
    }
    if (patience_ <= 0ms) return;
    drain(lock, now + patience_);
    patience_ -= std::chrono::steady_clock::now() - now;
  }

 private:
  bool drain(std::unique_lock<std::mutex>& lock, std::chrono::steady_clock::time_point deadline) {
    return lines_->changed.wait_until(lock, deadline, [this] { return lines_->waiting.empty(); });
  }

  const std::shared_ptr<Lines> lines_ = std::make_shared<Lines>();
  const bool calls_back_;
  std::chrono::steady_clock::time_point period_began_;
  std::chrono::nanoseconds patience_{0};
  std::thread writer_;
};

}  // namespace

os::Log queued(const os::Log& target) {
  const LogLevel last_level = target.sink ? LogLevel::Debug : target.level;
  return {target.level, target.rank,
          [last_level, queue = std::make_shared<LogQueue>(target)](LogLevel level,
                                                                   const std::string& line) {
            if (level <= last_level) queue->add(level, line);
          }};
}

}  // namespace meshccl::runtime
