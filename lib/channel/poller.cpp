#include "lib/channel/poller.hpp"

namespace meshccl::channel {

void Poller::list(std::span<LinkEnd> ends) {
  to_read_.clear();
  sockets_.clear();
  favourite_.end = nullptr;
  streak_ = 0;
  for (const Lane lane : {Lane::Bulk, Lane::Small}) {
    for (LinkEnd& end : ends) {
      if (end.link()) (end.link()->traits().sockets ? sockets_ : to_read_).push_back({&end, lane});
    }
  }
  always_ = to_read_.size();
}

static pollfd watch(const Poller::LinkLane& each) {
  const short events = each.end->is_full(each.lane) ? POLLIN | POLLOUT : POLLIN;
  return {each.end->link()->descriptor(each.lane), events, 0};
}

void Poller::look_at_sockets(bool bulk) {
  to_read_.resize(always_);
  // With one link, asking first would double the system calls on the path of a small frame.
  if (sockets_.size() == 2 && !bulk) return to_read_.push_back(sockets_.back());
  descriptors_.clear();
  for (const LinkLane& each : sockets_) descriptors_.push_back(watch(each));
  if (::poll(descriptors_.data(), descriptors_.size(), 0) <= 0) return;
  for (std::size_t i = sockets_.size(); i-- > 0;) {
    if ((descriptors_[i].revents & POLLOUT) != 0) sockets_[i].end->note_room(sockets_[i].lane);
    if ((descriptors_[i].revents & ~POLLOUT) != 0) to_read_.push_back(sockets_[i]);
  }
}

bool Poller::arm(std::vector<pollfd>& descriptors) {
  for (const LinkLane& each : sockets_) descriptors.push_back(watch(each));
  bool idle = true;
  for (const auto& [end, lane] : std::span(to_read_).first(always_)) {
    if (lane == Lane::Bulk) idle &= end->link()->arm() && !end->has_failed();
    descriptors.push_back(watch({end, lane}));
  }
  return idle;
}

void Poller::disarm() {
  for (const LinkLane& each : std::span(to_read_).first(always_ / 2)) each.end->link()->disarm();
  // Whatever woke the thread may be on a bulk lane.
  looks_ = kBulkLookInterval - 1;
}

}  // namespace meshccl::channel
