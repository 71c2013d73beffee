// meshcclGroupStart and meshcclGroupEnd. As in NCCL, a group belongs to the thread that opens it.
#include <algorithm>
#include <exception>
#include <thread>

#include "lib/api/c_handle.hpp"

namespace meshccl::c {
namespace {

/// Lets work go on after an error, and keeps the first.
struct FirstError {
  std::exception_ptr error;

  template <class Step>
  void attempt(Step&& step) noexcept {
    try {
      step();
    } catch (...) {
      if (!error) error = std::current_exception();
    }
  }
};

struct NotedTasks {
  const void* parent;
  std::vector<std::function<void()>> in_order;
  std::thread thread = {};
  FirstError outcome = {};

  void run() {
    for (auto& task : in_order) outcome.attempt(std::exchange(task, nullptr));
  }
};

struct OpenGroup : FirstError {
  int depth = 1;
  std::list<NotedCall> calls;
  std::vector<NotedTasks> tasks;

  void run_calls() {
    const Reference& first = calls.front().comm;
    if (std::all_of(calls.begin(), calls.end(),
                    [&](const NotedCall& noted) { return noted.comm.get() == first.get(); })) {
      std::vector<Call> batch;
      batch.reserve(calls.size());
      for (const NotedCall& noted : calls) batch.push_back(noted.call);
      return first->run(batch);
    }
    // After an error the rest still start: a peer may need them to finish those that already have.
    std::vector<Request> requests;
    requests.reserve(calls.size());
    for (const NotedCall& noted : calls) {
      attempt([&] { requests.push_back(noted.comm->start(noted.call)); });
    }
    for (Request& request : requests) attempt([&] { request.wait(); });
  }

  void run_tasks() {
    for (NotedTasks& each : tasks) {
      attempt([&] { each.thread = std::thread(&NotedTasks::run, &each); });
    }
    for (NotedTasks& each : tasks) {
      if (each.thread.joinable()) each.thread.join();
      if (!error) error = each.outcome.error;
    }
  }
};

// Its destructor is safe at exit, since no other thread reads it.
#ifdef __clang__
#pragma clang diagnostic push
#pragma clang diagnostic ignored "-Wexit-time-destructors"
#endif
thread_local std::unique_ptr<OpenGroup> open_group;
#ifdef __clang__
#pragma clang diagnostic pop
#endif

template <class RunCalls>
void end_group(RunCalls run_calls) {
  if (!open_group) {
    throw Error(ErrorCode::InvalidUsage,
                "this thread has no group open; call meshcclGroupStart first");
  }
  if (--open_group->depth > 0) return;
  const std::unique_ptr<OpenGroup> group = std::move(open_group);
  if (!group->error && !group->calls.empty()) group->attempt([&] { run_calls(*group); });
  group->calls.clear();
  group->run_tasks();
  if (group->error) std::rethrow_exception(group->error);
}

}  // namespace

void end_outermost_group(const std::function<void(const std::list<NotedCall>&)>& run) {
  if (open_group && open_group->depth > 1) {
    --open_group->depth;
    const Error nested(ErrorCode::InvalidUsage,
                       "only the outermost group can end on a stream; end this one with "
                       "meshcclGroupEnd");
    if (!open_group->error) open_group->error = std::make_exception_ptr(nested);
    throw Error(nested);
  }
  end_group([&](OpenGroup& group) { run(group.calls); });
}

void submit(const Reference& comm, const Call& call) {
  OpenGroup* const group = open_group.get();
  if (group == nullptr) return comm->run(call);
  group->calls.push_back({comm, call});
  NotedCall& noted = group->calls.back();
  auto* array = noted.arrays.data();
  for (Blocks* blocks : {&noted.call.input_blocks, &noted.call.output_blocks}) {
    for (std::span<const std::size_t>* view : {&blocks->counts, &blocks->offsets}) {
      array->assign(view->begin(), view->end());
      *view = *array++;
    }
  }
}

void submit_task(const void* parent, std::function<void()> task) {
  if (!open_group) return task();
  for (NotedTasks& each : open_group->tasks) {
    if (parent != nullptr && each.parent == parent) return each.in_order.push_back(std::move(task));
  }
  open_group->tasks.push_back({parent, {std::move(task)}});
}

void spoil_group() noexcept {
  if (open_group && !open_group->error) open_group->error = std::current_exception();
}

}  // namespace meshccl::c

using namespace meshccl::c;

meshcclResult_t meshcclGroupStart() {
  return guard(__func__, [] {
    if (open_group) {
      ++open_group->depth;
    } else {
      open_group = std::make_unique<OpenGroup>();
    }
  });
}

meshcclResult_t meshcclGroupEnd() {
  return guard(__func__, [] { end_group([](OpenGroup& group) { group.run_calls(); }); });
}
