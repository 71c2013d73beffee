#include "lib/discovery/rdma_trial.hpp"

#include <algorithm>
#include <ctime>
#include <thread>
#include <vector>

namespace meshccl::discovery {
namespace {

using TrialClock = std::chrono::steady_clock;

constexpr int kTrialPings = 8;
constexpr std::uint32_t kTrialFrameBytes = 32 << 10;  // Several packets at any MTU.
constexpr std::chrono::milliseconds kStreamTime{40};

enum TrialFrame : std::uint8_t { kTrialPing, kTrialPong, kTrialData, kTrialEnd };

std::chrono::nanoseconds thread_cpu_time() {
  timespec time{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

class RdmaTrial final : public transport::LinkSink {
 public:
  RdmaTrial(transport::Link& link, os::Deadline deadline) : link_(link), deadline_(deadline) {}

  void lead(const std::byte* stream, RdmaReading& reading) {
    auto quickest = TrialClock::duration::max();
    for (int i = 0; i < kTrialPings; ++i) {
      const auto start = TrialClock::now();
      ask(transport::Lane::Small, kTrialPing);
      quickest = std::min(quickest, TrialClock::now() - start);
    }
    reading.latency_ns = static_cast<std::uint32_t>(std::chrono::nanoseconds(quickest).count() / 2);
    const std::vector<std::byte> frame(kTrialFrameBytes);
    send(transport::Lane::Bulk, {.length = kTrialFrameBytes, .kind = kTrialData}, frame.data());
    ask(transport::Lane::Bulk, kTrialPing);
    if (stream != nullptr) {
      start_timing();
      double bytes = 0;
      for (; TrialClock::now() < started_ + kStreamTime; bytes += transport::kMaxPayloadBytes) {
        send(transport::Lane::Bulk, {.length = transport::kMaxPayloadBytes, .kind = kTrialData},
             stream);
      }
      ask(transport::Lane::Bulk, kTrialPing);
      const std::chrono::duration<double> took = TrialClock::now() - started_;
      reading.speed = static_cast<Speed>(bytes * 8 / took.count());
      reading.waited = has_mostly_waited();
    }
    ask(transport::Lane::Small, kTrialEnd);
  }

  void follow(RdmaReading& reading) {
    for (int answered = 0; !ended_ || answered < questions_;) {
      if (answered == questions_) {
        poll();
        continue;
      }
      reading.waited =
          answered == kTrialPings + 1 && !ended_ ? has_mostly_waited() : reading.waited;
      send(transport::Lane::Small, {.kind = kTrialPong}, nullptr);
      if (++answered == kTrialPings + 1) start_timing();
    }
  }

 private:
  std::byte* place(const transport::FrameHeader& /*header*/) override { return nullptr; }
  void deliver(transport::Lane /*lane*/, const transport::FrameHeader& header,
               const std::byte* /*payload*/) override {
    if (header.kind == kTrialPong) ++answers_;
    if (header.kind == kTrialPing || header.kind == kTrialEnd) ++questions_;
    ended_ = ended_ || header.kind == kTrialEnd;
  }

  void poll() {
    const auto start = TrialClock::now();
    bool moved = false;
    for (const transport::Lane lane : transport::kLanes) moved = link_.poll(lane, *this) || moved;
    if (moved) return;
    if (link_.failed()) throw std::runtime_error(link_.failure());
    if (os::has_passed(deadline_))
      throw std::runtime_error("it connects, but no frame gets through");
    std::this_thread::yield();
    idle_ += TrialClock::now() - start;
  }

  void send(transport::Lane lane, const transport::FrameHeader& header, const std::byte* payload) {
    while (!link_.send(lane, header, payload)) poll();
  }

  void ask(transport::Lane lane, TrialFrame kind) {
    const int before = answers_;
    send(lane, {.kind = kind}, nullptr);
    while (answers_ == before) poll();
  }

  void start_timing() {
    idle_ = {};
    started_ = TrialClock::now();
    cpu_at_start_ = thread_cpu_time();
  }

  bool has_mostly_waited() const {
    const auto took = TrialClock::now() - started_;
    return idle_ * 3 > took * 2 && (thread_cpu_time() - cpu_at_start_) * 10 > took * 9;
  }

  transport::Link& link_;
  os::Deadline deadline_;
  int questions_ = 0, answers_ = 0;
  bool ended_ = false;
  TrialClock::time_point started_;
  TrialClock::duration idle_{};
  std::chrono::nanoseconds cpu_at_start_{};
};

}  // namespace

RdmaReading try_rdma_link(transport::Link& link, bool leader, const std::byte* stream,
                          os::Deadline deadline) {
  RdmaReading reading;
  try {
    // A device that cannot wake a sleeper should fail here, where TCP can take its place.
    link.arm();
    link.disarm();
    RdmaTrial trial(link, deadline);
    leader ? trial.lead(stream, reading) : trial.follow(reading);
  } catch (const std::runtime_error& error) {
    reading.trouble = error.what();
  }
  return reading;
}

}  // namespace meshccl::discovery
