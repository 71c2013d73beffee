#include "lib/cuda/copier.hpp"

#include <algorithm>
#include <cstring>

namespace meshccl::cuda {

bool Copier::advance() {
  bool moved = false;
  for (const std::uint64_t last = posted_jobs_ > 0 ? obeyed() : 0;
       posted_jobs_ > 0 && jobs_.front().order <= last; --posted_jobs_) {
    if (finish(jobs_.front())) {
      jobs_.pop_front();
      ++done_;
    }
    moved = true;
  }
  // A job that uses the slot may take several orders, so it is posted alone.
  while (posted_jobs_ < std::min<std::size_t>(jobs_.size(), kOrdersPerLane - 1)) {
    Job& job = jobs_[posted_jobs_];
    if (posted_jobs_ > 0 && (job.ours.gpu == 0 || jobs_.front().ours.gpu == 0)) break;
    post(job);
    ++posted_jobs_;
    moved = true;
  }
  return moved;
}

// Every order goes to all the lanes, so the slowest tells how many are done.
std::uint64_t Copier::obeyed() const {
  Word backlog = 0;
  for (unsigned i = 0; i < kOwnLanes; ++i) {
    backlog = std::max(backlog, lanes_.backlog(first_lane() + i));
  }
  return orders_ - std::min<std::uint64_t>(backlog, orders_);
}

void Copier::post(Job& job) {
  const bool loads = direction_ == Direction::Load, by_slot = job.ours.gpu == 0;
  const Word bytes = by_slot ? std::min(job.bytes, kSlotBytes) : job.bytes;
  const Word ours = by_slot ? slot().gpu : job.ours.gpu;
  if (by_slot && !loads) std::memcpy(slot().host, job.ours.host, bytes);
  const Word to = loads ? ours : job.theirs, from = loads ? job.theirs : ours;
  const Word each = (bytes / kOwnLanes / 128 + 1) * 128;
  for (unsigned i = 0; i < kOwnLanes; ++i) {
    const Word at = std::min(i * each, bytes);
    lanes_.order(first_lane() + i, {to + at, from + at, std::min(each, bytes - at)});
  }
  job.order = ++orders_;
}

// False if part of the job is left.
bool Copier::finish(Job& job) {
  if (job.ours.gpu != 0) return true;
  const std::size_t bytes = std::min(job.bytes, kSlotBytes);
  if (direction_ == Direction::Load) std::memcpy(job.ours.host, slot().host, bytes);
  job = {job.theirs + bytes, {job.ours.host + bytes}, job.bytes - bytes};
  return job.bytes == 0;
}

}  // namespace meshccl::cuda
