#include "lib/cuda/pipeline.hpp"

#include <numeric>

namespace meshccl::cuda {
namespace {

using namespace std::chrono_literals;

// One slice loads and one stores while the engine runs two. Many sends at once need fewer each.
std::size_t window_for(const std::vector<Step>& steps) {
  const auto transfers = std::count_if(
      steps.begin(), steps.end(), [](const Step& step) { return step.arguments.is_transfer(); });
  return transfers > 8 ? 2 : 4;
}

}  // namespace

Pipeline::Pipeline(const Ticket& ticket, Communicator& host, Lanes& lanes, Pool& pool,
                   bool& pool_ran_out)
    : steps_(ticket.steps),
      workspace_{host,
                 pool,
                 {lanes, Copier::Direction::Load},
                 {lanes, Copier::Direction::Store},
                 window_for(steps_),
                 pool_ran_out},
      flows_(steps_.size()),
      done_(steps_.size()),
      waiting_(steps_.size()) {
  std::iota(waiting_.begin(), waiting_.end(), 0);
}

// The pool's memory must not go to another communicator while the kernel still copies into it. A
// kernel that does not answer at all belongs to a context that has died.
Pipeline::~Pipeline() {
  const auto is_still = [this] {
    return workspace_.loads.is_still() && workspace_.stores.is_still();
  };
  if (is_still()) return;
  for (const auto since = Clock::now(); !is_still() && Clock::now() - since < 3s;) {
    back_off(Clock::now() - since);
  }
}

void Pipeline::run() {
  begin_ready_steps();
  for (auto since = Clock::now(); !running_.empty();) {
    const bool loaded = workspace_.loads.advance(), stored = workspace_.stores.advance();
    if (advance_flows() || loaded || stored) {
      since = Clock::now();
    } else {
      pause(Clock::now() - since);
    }
  }
}

void Pipeline::begin_ready_steps() {
  std::erase_if(waiting_, [this](std::size_t index) {
    const std::vector<std::size_t>& after = steps_[index].after;
    if (!std::all_of(after.begin(), after.end(),
                     [this](std::size_t i) { return bool(done_[i]); })) {
      return false;
    }
    current_ = index;
    flows_[index] = Flow::of(workspace_, steps_[index]);
    running_.push_back(index);
    return true;
  });
}

bool Pipeline::advance_flows() {
  bool moved = false, finished = false;
  for (const std::size_t index : running_) {
    current_ = index;
    moved |= flows_[index]->advance(store_limit(steps_[index]));
    if (!flows_[index]->is_done()) continue;
    flows_[index].reset();
    done_[index] = finished = true;
  }
  if (!finished) return moved;
  std::erase_if(running_, [this](std::size_t index) { return bool(done_[index]); });
  begin_ready_steps();
  return true;
}

std::size_t Pipeline::store_limit(const Step& step) const {
  std::size_t limit = Slices::kNoLimit;
  for (const std::size_t send : step.readers) {
    if (!done_[send]) limit = std::min(limit, flows_[send] ? flows_[send]->loaded() : 0);
  }
  return limit;
}

// Waiting in a host call drives the links. Nothing else is seen meanwhile, so the wait is short
// unless that call is all that can end it.
void Pipeline::pause(Clock::duration idle_for) {
  constexpr Clock::duration kLongest = 20ms;
  for (const std::size_t index : running_) {
    Request* request = flows_[index]->awaited();
    if (request == nullptr) continue;
    const bool is_all = running_.size() == 1 && workspace_.loads.is_idle() &&
                        workspace_.stores.is_idle() && steps_[index].arguments.peer >= 0;
    current_ = index;
    request->wait_for(is_all ? kLongest : std::min(idle_for / 4, kLongest));
    if (!is_all && idle_for > kSpinFor) std::this_thread::yield();
    return;
  }
  workspace_.host.check();
  back_off(idle_for);
}

}  // namespace meshccl::cuda
