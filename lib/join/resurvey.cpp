#include "lib/join/resurvey.hpp"

#include <fmt/format.h>

#include "lib/runtime/context.hpp"

namespace meshccl::join {

// The far end, the twins and the addresses of a port come up at about the same time.
constexpr std::chrono::milliseconds kSettlingTime{300};
constexpr std::chrono::seconds kAskAgainAfter{1};
// No event tells when an RDMA device is ready, or when a switch's spanning tree lets a port
// forward.
constexpr std::chrono::seconds kFollowUps[] = {std::chrono::seconds(5), std::chrono::seconds(35)};
constexpr int kMostFailedMeetings = 4;

Resurvey::Resurvey(Start start, runtime::Context& context)
    : start_(std::move(start)),
      context_(context),
      meeting_(context.mail(), context.setup().rank, context.setup().network->ranks(),
               start_.rewiring.job_key()),
      thread_([this] {
        try {
          while (!meeting_.is_stopped()) step();
        } catch (const std::exception& error) {
          context_.setup().log(LogLevel::Error,
                               fmt::format("no longer looking for new cables: {}", error.what()));
        }
      }) {}

Resurvey::~Resurvey() {
  meeting_.stop();
  thread_.join();
}

void Resurvey::step() {
  if (start_.plugs) {
    for (const std::string& port : start_.plugs->take_changes()) {
      changed_ports_.insert(port);
      changed_at_ = std::chrono::steady_clock::now();
      ask_at_ = std::min(ask_at_, changed_at_ + kSettlingTime);
    }
  }
  if (os::has_passed(ask_at_)) {
    meeting_.ask();
    ask_at_ = os::deadline_in(kAskAgainAfter);
  }
  if (meeting_.begin()) return attend();
  os::Waiter waiter;
  meeting_.watch(waiter);
  if (start_.plugs) start_.plugs->watch(waiter);
  waiter.until(ask_at_);
  waiter.wait();
}

void Resurvey::attend() {
  ask_at_ = os::Deadline::max();
  try {
    follow_up(start_.rewiring.run(meeting_, context_, *start_.connector));
    failures_ = 0;
  } catch (const std::exception& error) {
    meeting_.give_up(error.what());
    if (++failures_ < kMostFailedMeetings) ask_at_ = os::deadline_in(kAskAgainAfter);
    const bool warns =
        failures_ >= kMostFailedMeetings && meeting_.is_chair() && !meeting_.is_stopped();
    context_.setup().log(warns ? LogLevel::Warn : LogLevel::Debug,
                         fmt::format("could not look for new cables: {}", error.what()));
  }
}

void Resurvey::follow_up(const discovery::Survey& survey) {
  std::erase_if(changed_ports_, [&](const std::string& name) {
    const discovery::PortId id = survey.port_named(survey.host_of[meeting_.rank()], name);
    if (id == discovery::kNoPort || !survey.ports[id].carrier) return true;
    const discovery::Port& port = survey.ports[id];
    const bool may_get_rdma = start_.rewiring.uses_rdma() || !port.rdma_device.empty();
    return port.segment != discovery::kNoSegment && (port.rdma_works || !may_get_rdma);
  });
  for (const std::chrono::seconds delay : kFollowUps) {
    if (changed_ports_.empty() || os::has_passed(changed_at_ + delay)) continue;
    ask_at_ = changed_at_ + delay;
    return;
  }
  changed_ports_.clear();
}

}  // namespace meshccl::join
