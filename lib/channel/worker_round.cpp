#include "lib/channel/worker_round.hpp"

#include <atomic>

namespace meshccl::channel {

class WorkerRound::Sink final : public transport::LinkSink {
 public:
  Sink(WorkerRound& round, LinkEnd& end) : round_(round), end_(end) {}

  std::byte* place(const FrameHeader& header) override {
    const std::lock_guard lock(round_.mutex_);
    return round_.receiver_.place(end_, header);
  }

  void deliver(Lane, const FrameHeader& header, const std::byte* payload) override {
    std::unique_lock lock(round_.mutex_);
    Arrival& arrival = round_.arrivals_.emplace_back(Arrival{&end_, header, payload});
    const bool is_placed = round_.receiver_.is_placed(payload);
    std::byte* home = is_placed ? nullptr : round_.receiver_.place(end_, header);
    // A relay's slot is claimed now, since an earlier arrival may revoke this link's places.
    arrival.is_in_slot = round_.receiver_.take_relayed(is_placed ? payload : home);
    if (is_placed) return;
    if (home == nullptr) home = (arrival.copy = round_.sender_.pool().take(header.length)).get();
    arrival.payload = home;
    lock.unlock();
    os::copy_payload(home, payload, header.length);
  }

 private:
  WorkerRound& round_;
  LinkEnd& end_;
};

bool WorkerRound::run(Workers& workers, std::span<LinkEnd> ends,
                      const std::function<void(Arrival&)>& deliver) {
  arrivals_.clear();
  served_.clear();
  for (LinkEnd& end : ends) {
    // A lossless link's payloads are reduced where they lie, which a worker would turn into a copy.
    end.with_workers = end.link() != nullptr && !end.is_lossless() && end.link()->copies_bulk();
    if (end.with_workers) served_.push_back(&end);
  }
  if (served_.empty()) return false;
  std::atomic<bool> moved = false;
  workers.run(served_.size(), [this, &moved](std::size_t index) {
    Sink sink(*this, *served_[index]);
    if (sender_.flush_bulk(*served_[index], mutex_)) moved = true;
    if (served_[index]->poll(Lane::Bulk, sink)) moved = true;
  });
  for (Arrival& arrival : arrivals_) deliver(arrival);
  return moved;
}

}  // namespace meshccl::channel
