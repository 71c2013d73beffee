#include "lib/transport/queue/queue_link.hpp"

#include <thread>

#include "lib/transport/queue/inbox.hpp"

namespace meshccl::transport {
namespace {

/// Closing a queue discards what it has not sent. A live peer takes the last frames well within
/// this time, and a dead cable holds up its owner for no longer.
constexpr std::chrono::milliseconds kQueueLinger(50);

class QueueLink final : public Link {
 public:
  QueueLink(std::string_view transport, const QueueTerms& terms, LinkBuffer buffer,
            std::unique_ptr<QueuePairs> queues)
      : Link({.transport = transport, .writes_remotely = terms.zero_copy != 0}),
        layout_(terms),
        buffer_(std::move(buffer)),
        queues_(std::move(queues)),
        outbox_(*queues_, layout_, buffer_),
        inbox_(*queues_, layout_, buffer_, outbox_) {
    if (queues_->broken()) throw Error(ErrorCode::System, queues_->cause());
  }

  ~QueueLink() override {
    const auto deadline = std::chrono::steady_clock::now() + kQueueLinger;
    bool said = false;
    while (!queues_->broken() && std::chrono::steady_clock::now() < deadline) {
      said = said || outbox_.say_goodbye();
      if (said && outbox_.drained()) break;
      if (!reap()) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  }

  bool send(Lane lane, const FrameHeader& header, const std::byte* payload) override {
    if (failed()) return false;
    bool taken = outbox_.send(lane, header, payload);
    if (!taken && reap()) {
      outbox_.flush();
      taken = outbox_.send(lane, header, payload);
    }
    refused_[lane_index(lane)] = !taken;
    retry_[lane_index(lane)] = false;
    if (!taken) settle();
    return taken;
  }

  bool poll(Lane lane, LinkSink& sink) override {
    if (failed()) return false;
    // One reap serves both lanes, which are polled in turn, and it may cost a system call.
    const bool reaped = std::exchange(after_small_, lane == Lane::Small) && lane == Lane::Bulk;
    bool moved = !reaped && reap();
    for (std::size_t count = 0; count < kMaxWindow && !failed(); ++count) {
      // Grants and writes go out first, so that the wire works while the sink does.
      if (lane == Lane::Bulk) moved |= inbox_.place(sink);
      moved |= outbox_.flush();
      if (failed() || !inbox_.advance(lane, sink)) break;
      moved = true;
    }
    settle();
    return moved || failed();
  }

  void revoke() override {
    if (failed() || inbox_.revoke()) return;
    queues_->break_off("it was shut to stop a write into memory that was taken back");
    close();
  }

  void recall(const std::byte* payload) override {
    if (!may_read(payload)) return;
    queues_->break_off("it was shut to stop a read of memory that was taken back");
    close();
  }

  bool may_read(const std::byte* payload) const override {
    return !failed() && outbox_.may_read(payload);
  }
  bool copies_bulk() const override { return outbox_.copies() || inbox_.copies(); }

  void abandon() override {
    outbox_.say_goodbye();
    queues_->break_off("it was given up");
  }

  int descriptor(Lane /*lane*/) const override { return queues_->descriptor(); }

  bool arm() override {
    if (failed()) return true;
    // A completion from before arm() raises no event, so the reap comes after it.
    const bool quiet = !queues_->broken() && queues_->arm() && !reap() && !outbox_.flush();
    const auto retry = std::exchange(retry_, {});
    return quiet && !retry[0] && !retry[1] && !inbox_.has_work() && !queues_->broken();
  }

  void disarm() override {
    if (!failed()) queues_->disarm();
  }

 private:
  /// True if anything completed.
  bool reap() {
    if (queues_->broken()) return false;
    const auto finished = [&] {
      return queues_->finished(Lane::Small) + queues_->finished(Lane::Bulk);
    };
    const std::uint64_t before = finished();
    std::array<FilledSlot, kReapBatch> filled;
    const std::size_t count = queues_->reap(filled);
    // What arrived before the queues broke is good; what follows a bad message is not.
    const bool broken = queues_->broken();
    for (std::size_t index = 0; index < count && queues_->broken() == broken; ++index) {
      inbox_.accept(filled[index]);
    }
    if (count < kReapBatch) inbox_.check_peer();
    if (count == 0 && finished() == before) return false;
    retry_ = refused_;
    return true;
  }

  /// Broken queues fail the link once the frames that had arrived are delivered.
  void settle() {
    if (queues_->broken() && !failed() && !inbox_.has_work()) close();
  }

  void close() {
    queues_->shut();
    fail(queues_->cause());
  }

  QueueLayout layout_;
  LinkBuffer buffer_;
  std::unique_ptr<QueuePairs> queues_;  ///< After the buffer, so that they close before it goes.
  QueueOutbox outbox_;
  QueueInbox inbox_;
  /// Per lane: the last send was refused; and room may have come since, without a wake-up.
  std::array<bool, 2> refused_{}, retry_{};
  bool after_small_ = false;  ///< The last poll was of the small lane.
};

}  // namespace

std::unique_ptr<Link> make_queue_link(std::string_view transport, const QueueTerms& terms,
                                      LinkBuffer buffer, std::unique_ptr<QueuePairs> queues) {
  return std::make_unique<QueueLink>(transport, terms, std::move(buffer), std::move(queues));
}

}  // namespace meshccl::transport
