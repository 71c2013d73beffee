#include "lib/cuda/flows.hpp"

#include <fmt/format.h>

#include "lib/api/scalar.hpp"
#include "lib/cuda/messages.hpp"

namespace meshccl::cuda {
namespace {

Pinned past_headroom(const Staged& staged) {
  return {staged.host + kHeadroom, staged.gpu == 0 ? 0 : staged.gpu + kHeadroom};
}

// Unless the call travels whole, the ranks first exchange envelopes. The first slices load
// meanwhile, but for a call with varying counts, whose largest block only the envelopes tell.
class CollectiveFlow final : public Flow {
 public:
  CollectiveFlow(Workspace& workspace, const Step& step)
      : workspace_(workspace), step_(step), mine_(step.envelope()) {
    const int ranks = workspace.host.size();
    if (step.scalar != 0) {
      scalar_ = workspace.stage(sizeof(double));
      workspace.loads.add(step.scalar, scalar_, size_of(mine_.type));
      scalar_mark_ = workspace.loads.mark();
    }
    if (mine_.variable == 0) slices_.emplace(workspace, step, mine_.count);
    if (step.is_whole(ranks)) return;
    constexpr std::size_t kWords = sizeof(Envelope) / 2;
    all_.resize(ranks);
    opening_ = workspace.host.start(Call::all_gather_v(
        {&mine_, kWords, DataType::Uint16}, {all_.data(), kWords * ranks, DataType::Uint16}, {}));
  }

  bool advance(std::size_t /*store_limit*/) override {
    const bool opens = !is_open_ && workspace_.loads.is_done(scalar_mark_) && opening_.test();
    if (opens) open();
    return (slices_ && slices_->advance()) || opens;
  }
  bool is_done() const override { return is_open_ && slices_->is_done(); }
  Request* awaited() override {
    if (is_open_) return slices_->awaited();
    return workspace_.loads.is_done(scalar_mark_) ? &opening_ : nullptr;
  }

 private:
  void open() {
    std::uint64_t largest = mine_.count;
    for (std::size_t rank = 0; rank < all_.size(); ++rank) {
      Envelope theirs = all_[rank];
      largest = std::max(largest, theirs.count);
      // Where counts vary, the slices that hold the end of a block show any disagreement.
      if (theirs.variable != 0) theirs.count = all_.front().count;
      if (theirs == all_.front()) continue;
      throw Error(ErrorCode::InvalidUsage,
                  fmt::format("ranks disagree: rank 0 called {}, but rank {} called {}; make every "
                              "rank call the same collectives in the same order",
                              all_.front().describe(), rank, all_[rank].describe()));
    }
    if (!slices_) slices_.emplace(workspace_, step_, largest);
    Reduction reduction = step_.arguments.reduction;
    if (step_.scalar != 0) reduction.scalar = read_scalar(scalar_.host, mine_.type);
    slices_->release(reduction, mine_.peer);
    is_open_ = true;
  }

  Workspace& workspace_;
  const Step& step_;
  const Envelope mine_;
  std::vector<Envelope> all_;
  Staged scalar_;
  Copier::Mark scalar_mark_ = 0;
  bool is_open_ = false;
  std::optional<Slices> slices_;
  Request opening_;
};

class SendFlow final : public Flow {
 public:
  SendFlow(Workspace& workspace, const Step& step) : workspace_(workspace), step_(step) {
    if (step.is_whole(1)) {
      first_ = workspace.stage(kHeadroom + step.arguments.input_bytes);
      workspace.loads.add(step.input.gpu, past_headroom(first_), step.arguments.input_bytes);
      mark_ = workspace.loads.mark();
    } else {
      first_.host = envelope_.data();
      slices_.emplace(workspace, step, step.arguments.count);
    }
  }

  bool advance(std::size_t /*store_limit*/) override {
    const Stage before = stage_;
    if (stage_ == Stage::Loading && workspace_.loads.is_done(mark_)) {
      request_ = workspace_.host.start(seal(step_, past_headroom(first_).host));
      if (slices_) slices_->release({}, step_.arguments.peer);
      stage_ = Stage::Sending;
    }
    if (stage_ == Stage::Sending && request_.test()) stage_ = Stage::Sent;
    return (slices_ && slices_->advance()) || stage_ != before;
  }
  bool is_done() const override {
    return stage_ == Stage::Sent && (!slices_ || slices_->is_done());
  }
  Request* awaited() override {
    if (stage_ == Stage::Sending) return &request_;
    return slices_ ? slices_->awaited() : nullptr;
  }
  std::size_t loaded() const override {
    if (!slices_) return stage_ == Stage::Loading ? 0 : Slices::kNoLimit;
    return slices_->loaded() < step_.arguments.input_bytes ? slices_->loaded() : Slices::kNoLimit;
  }

 private:
  enum class Stage : std::uint8_t { Loading, Sending, Sent };

  Workspace& workspace_;
  const Step& step_;
  std::array<std::byte, kHeadroom> envelope_ = {};
  Staged first_;
  Copier::Mark mark_ = 0;
  Stage stage_ = Stage::Loading;
  std::optional<Slices> slices_;
  Request request_;
};

class ReceiveFlow final : public Flow {
 public:
  ReceiveFlow(Workspace& workspace, const Step& step)
      : workspace_(workspace), step_(step), source_(step.arguments.peer) {
    if (source_ != CudaCall::kAnySource) {
      post();
      return;
    }
    // Nothing is in flight while it probes. This receive stands in, so that the timeout holds.
    request_ = workspace.host.start(Call::receive({}, workspace.host.rank(), step.arguments.tag));
  }

  bool advance(std::size_t store_limit) override {
    const Stage before = stage_;
    if (stage_ == Stage::Probing) probe();
    if (stage_ == Stage::Receiving && request_.test()) open();
    if (stage_ == Stage::Received && bytes_ <= store_limit) {
      workspace_.stores.add(step_.output.gpu, past_headroom(first_), bytes_);
      mark_ = workspace_.stores.mark();
      stage_ = Stage::Storing;
    }
    return (slices_ && slices_->advance(store_limit)) || stage_ != before;
  }
  bool is_done() const override {
    if (slices_) return slices_->is_done();
    return stage_ == Stage::Storing && workspace_.stores.is_done(mark_);
  }
  Request* awaited() override {
    if (slices_) return slices_->awaited();
    return stage_ <= Stage::Receiving ? &request_ : nullptr;
  }

 private:
  enum class Stage : std::uint8_t { Probing, Receiving, Received, Storing, Sliced };

  void probe() {
    Communicator& host = workspace_.host;
    source_ = host.probe(step_.arguments.tag);
    if (source_ < 0) return;
    host.send({}, host.rank(), step_.arguments.tag);
    request_.wait();
    post();
  }

  void post() {
    first_ = workspace_.stage(kHeadroom + kSlotBytes);
    request_ = workspace_.host.start(first_receive(step_, source_, past_headroom(first_).host));
    stage_ = Stage::Receiving;
  }

  void open() {
    const std::size_t count =
        unseal(step_, source_, workspace_.host.rank(), past_headroom(first_).host);
    bytes_ = count * size_of(step_.arguments.type);
    stage_ = bytes_ <= kSlotBytes ? Stage::Received : Stage::Sliced;
    if (stage_ == Stage::Received) return;
    first_ = {};
    slices_.emplace(workspace_, step_, count);
    slices_->release({}, source_);
  }

  Workspace& workspace_;
  const Step& step_;
  int source_;
  Staged first_;
  std::size_t bytes_ = 0;
  Copier::Mark mark_ = 0;
  Stage stage_ = Stage::Probing;
  std::optional<Slices> slices_;
  Request request_;
};

// A send to this rank is one copy on the GPU.
class LocalFlow final : public Flow {
 public:
  LocalFlow(Workspace& workspace, const Step& step) : loads_(workspace.loads) {
    const std::size_t bytes = step.arguments.input_bytes;
    if (step.input.gpu != step.output.gpu) {
      loads_.add(step.input.gpu, {nullptr, step.output.gpu}, bytes);
    }
    mark_ = loads_.mark();
    if (step.received == nullptr) return;
    *step.received = {step.arguments.peer, bytes / size_of(step.arguments.type)};
  }

  bool advance(std::size_t /*store_limit*/) override { return false; }
  bool is_done() const override { return loads_.is_done(mark_); }

 private:
  Copier& loads_;
  Copier::Mark mark_;
};

}  // namespace

std::unique_ptr<Flow> Flow::of(Workspace& workspace, const Step& step) {
  if (step.is_local) return std::make_unique<LocalFlow>(workspace, step);
  switch (step.arguments.collective) {
    case Collective::Send:
      return std::make_unique<SendFlow>(workspace, step);
    case Collective::Receive:
      return std::make_unique<ReceiveFlow>(workspace, step);
    default:
      return std::make_unique<CollectiveFlow>(workspace, step);
  }
}

}  // namespace meshccl::cuda
