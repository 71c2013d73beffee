// Runs the graph of tasks. The pool grows so that no ready task waits for a thread: one kernel
// may be waiting for another.
#include <cstdio>
#include <random>
#include <utility>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

struct Pool {
  std::deque<std::shared_ptr<Task>> ready;
  std::condition_variable_any has_work;
  std::size_t free_threads = 0;
  std::minstd_rand random{static_cast<unsigned>(setting("FAKE_CUDA_SEED", 1))};
};

void serve();

void hand_to_pool(std::shared_ptr<Task> task) {
  Pool& pool = immortal<Pool>();
  pool.ready.push_back(std::move(task));
  if (pool.ready.size() <= pool.free_threads) {
    pool.has_work.notify_one();
  } else {
    ++pool.free_threads;
    std::thread(serve).detach();
  }
}

void end_task(std::shared_ptr<Task> first) {
  for (Tasks ending{std::move(first)}; !ending.empty();) {
    const auto task = std::move(ending.back());
    ending.pop_back();
    task->ended = true;
    task->ended_at = Clock::now();
    task->work = nullptr;
    task->held = nullptr;
    if (const auto context = std::exchange(task->context, nullptr)) context->unfinished.erase(task);
    for (auto& next : std::exchange(task->successors, {})) {
      if (--next->awaited > 0) continue;
      if (next->work) {
        hand_to_pool(std::move(next));
      } else {
        ending.push_back(std::move(next));
      }
    }
  }
  driver().changed.notify_all();
}

void perform(const Task& task) {
  if (task.context && task.context->failure != CUDA_SUCCESS) return;
  try {
    task.work();
  } catch (const Refusal& refusal) {
    CUresult healthy = CUDA_SUCCESS;
    if (task.context->failure.compare_exchange_strong(healthy, refusal.result)) {
      std::fprintf(stderr, "fake CUDA: the context has failed: %s\n", refusal.reason.c_str());
    }
  }
}

void serve() {
  forbid_calls_on_this_thread();
  std::unique_lock lock(driver().lock);
  Pool& pool = immortal<Pool>();
  for (;;) {
    pool.has_work.wait(lock, [&] { return !pool.ready.empty(); });
    auto task = std::move(pool.ready.front());
    pool.ready.pop_front();
    --pool.free_threads;
    const long longest = task->context ? task->context->longest_delay_us : 0;
    // Half of the tasks start at once, so that work which starts too early shows as well.
    const std::chrono::microseconds delay(
        std::uniform_int_distribution(-longest, longest)(pool.random));
    lock.unlock();
    std::this_thread::sleep_for(delay);
    perform(*task);
    lock.lock();
    ++pool.free_threads;
    end_task(std::move(task));
  }
}

}  // namespace

std::shared_ptr<Task> submit(std::shared_ptr<Context> context, const Tasks& after, Work work) {
  auto task = std::make_shared<Task>();
  task->work = std::move(work);
  if (context) context->unfinished.insert(task);
  task->context = std::move(context);
  for (const auto& earlier : after) {
    if (!earlier || earlier->ended) continue;
    earlier->successors.push_back(task);
    ++task->awaited;
  }
  if (task->awaited > 0) return task;
  if (task->work) {
    hand_to_pool(task);
  } else {
    end_task(task);
  }
  return task;
}

std::shared_ptr<Task> submit_node(const std::shared_ptr<Context>& context, const Tasks& after,
                                  const Node& node) {
  if (node.pieces.empty()) return submit(context, after);
  Tasks pieces;
  for (const Work& piece : node.pieces) pieces.push_back(submit(context, after, piece));
  return pieces.size() == 1 ? pieces[0] : submit(context, pieces);
}

void await(const std::shared_ptr<Task>& task) {
  // The copy matters, since another thread may replace the caller's pointer meanwhile.
  driver().changed.wait(driver().lock, [task] { return !task || task->ended; });
}

}  // namespace fake_cuda
