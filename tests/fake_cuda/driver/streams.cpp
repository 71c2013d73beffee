// Streams and events.
#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

constexpr std::size_t kQueuedLaunches = 1024;

auto& streams() { return immortal<Table<CUstream, Stream>>(); }

std::shared_ptr<Event> find_event(CUevent handle) {
  auto event = events().at(handle);
  enter(*event->context);
  return event;
}

/// The work that an event stands for, where the host may look at it.
std::shared_ptr<Task> task_of(const Event& event) {
  if (const auto capture = event.captured.capture) {
    spoil(*capture, CUDA_ERROR_CAPTURED_EVENT, "the event was last recorded in a capture");
  }
  return event.task;
}

void refuse_if_captured(const Stream& stream) {
  if (const auto capture = stream.captured.capture) {
    spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the stream is being captured");
  }
}

void wait_for_captured_event(const std::shared_ptr<Stream>& stream, const Frontier& recorded) {
  Capture& capture = *recorded.capture;
  Frontier& mine = stream->captured;
  if (capture.streams.empty()) {
    if (mine.capture) mine.capture->spoiled = true;
    throw Refusal{CUDA_ERROR_INVALID_VALUE,
                  "the event was last recorded in a capture that has ended"};
  }
  require_unspoiled(capture);
  if (stream == stream->context->legacy) {
    spoil(capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream cannot join a capture");
  }
  if (!mine.capture) {
    mine.capture = recorded.capture;
    capture.streams.push_back(stream);
  } else if (mine.capture != recorded.capture) {
    mine.capture->spoiled = true;
    spoil(capture, CUDA_ERROR_STREAM_CAPTURE_MERGE, "the event belongs to another capture");
  }
  mine.nodes.insert(recorded.nodes.begin(), recorded.nodes.end());
}

void require_external_flag_fits(const Stream& stream, unsigned flags) {
  require(flags <= 1, CUDA_ERROR_INVALID_VALUE, "there is no such flag");
  require(flags == 0 || stream.captured.capture, CUDA_ERROR_ILLEGAL_STATE,
          "the external flag is invalid outside a capture");
}

}  // namespace

std::shared_ptr<Stream> make_stream(std::shared_ptr<Context> context, unsigned flags) {
  auto stream = std::make_shared<Stream>();
  if (flags != CU_STREAM_NON_BLOCKING) context->blocking.push_back(stream);
  stream->context = std::move(context);
  stream->id = ++driver().last_id;
  stream->flags = flags;
  return stream;
}

std::shared_ptr<Stream> find_stream(CUstream handle) {
  if (handle == nullptr || handle == CU_STREAM_LEGACY) return current_context()->legacy;
  if (handle == CU_STREAM_PER_THREAD) {
    const auto context = current_context();
    auto& stream = context->per_thread[std::this_thread::get_id()];
    if (!stream) stream = make_stream(context, CU_STREAM_DEFAULT);
    return stream;
  }
  auto stream = streams().at(handle);
  enter(*stream->context);
  return stream;
}

Tasks predecessors(Stream& stream) {
  const Context& context = *stream.context;
  Tasks tasks{stream.tail};
  if (&stream == context.legacy.get()) {
    for (const auto& other : context.blocking) {
      if (const auto capture = other->captured.capture) {
        spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
              "the legacy stream was used while a blocking stream is being captured");
      }
      tasks.push_back(other->tail);
    }
  } else if (stream.flags != CU_STREAM_NON_BLOCKING) {
    tasks.push_back(context.legacy->tail);
  }
  return tasks;
}

void wait_for_room(Stream& stream) {
  if (stream.captured.capture) return;
  auto& queue = stream.launches;
  while (!queue.empty() && queue.front()->ended) queue.pop_front();
  if (stream.tail) queue.push_back(stream.tail);
  if (queue.size() >= kQueuedLaunches) await(queue.front());
  enter(*stream.context);
}

void enqueue(Stream& stream, Node node) {
  Frontier& frontier = stream.captured;
  if (!frontier.capture) {
    stream.tail = submit_node(stream.context, predecessors(stream), node);
    return;
  }
  require_unspoiled(*frontier.capture);
  auto& nodes = graphs().at(frontier.capture->graph)->nodes;
  node.after = std::move(frontier.nodes);
  frontier.nodes = {nodes.size()};
  nodes.push_back(std::move(node));
}

void synchronize(Stream& stream) {
  count(&FakeCudaCounts::synchronizations);
  refuse_if_captured(stream);
  await(stream.tail);
  enter(*stream.context);
}

}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
  return call(__func__, [&] {
    require(flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE, "there is no such flag");
    CUstream& answer = out(stream);
    answer = streams().add(make_stream(current_context(), flags));
  });
}

CUresult cuStreamCreateWithPriority(CUstream* stream, unsigned flags, int) {
  return cuStreamCreate(stream, flags);
}

CUresult cuStreamDestroy(CUstream handle) {
  return call(__func__, [&] {
    const auto stream = streams().at(handle);
    enter(*stream->context);
    if (stream->captured.capture) stream->captured.capture->spoiled = true;
    stream->captured = {};
    streams().remove(handle);
    // Its work goes on, and the legacy stream must still follow that.
    if (!stream->tail || stream->tail->ended) std::erase(stream->context->blocking, stream);
  });
}

CUresult cuStreamGetCtx(CUstream stream, CUcontext* context) {
  return call(__func__, [&] { out(context) = find_stream(stream)->context->handle; });
}

CUresult cuStreamGetFlags(CUstream stream, unsigned* flags) {
  return call(__func__, [&] { out(flags) = find_stream(stream)->flags; });
}

CUresult cuStreamGetId(CUstream stream, unsigned long long* id) {
  return call(__func__, [&] { out(id) = find_stream(stream)->id; });
}

CUresult cuStreamQuery(CUstream handle) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    refuse_if_captured(*stream);
    refuse_if_unsafe();
    if (stream == stream->context->legacy) {
      for (const auto& task : predecessors(*stream))
        require(!task || task->ended, CUDA_ERROR_NOT_READY, "");
    }
    require(!stream->tail || stream->tail->ended, CUDA_ERROR_NOT_READY, "");
  });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    if (stream == stream->context->legacy) enqueue(*stream, {});
    refuse_if_unsafe();
    synchronize(*stream);
  });
}

CUresult cuStreamWaitEvent(CUstream stream_handle, CUevent event_handle, unsigned flags) {
  return call(__func__, [&] {
    const auto stream = find_stream(stream_handle);
    const auto event = find_event(event_handle);
    require_external_flag_fits(*stream, flags);
    if (flags == CU_EVENT_WAIT_EXTERNAL) {
      enqueue(*stream, {.awaits = event_handle});
    } else if (event->captured.capture) {
      wait_for_captured_event(stream, event->captured);
    } else if (!stream->captured.capture) {
      Tasks after = predecessors(*stream);
      after.push_back(event->task);
      stream->tail = submit(stream->context, after);
    } else if (event->task) {
      spoil(*stream->captured.capture, CUDA_ERROR_STREAM_CAPTURE_ISOLATION,
            "a capture waits for work outside it only with CU_EVENT_WAIT_EXTERNAL");
    }
  });
}

CUresult cuLaunchHostFunc(CUstream stream, CUhostFn function, void* data) {
  return call(__func__, [&] {
    require(function != nullptr, CUDA_ERROR_INVALID_VALUE, "the function is null");
    enqueue(*find_stream(stream), {.pieces = {[function, data] { function(data); }}});
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return call(__func__, [&] {
    require(flags <= (CU_EVENT_BLOCKING_SYNC | CU_EVENT_DISABLE_TIMING), CUDA_ERROR_INVALID_VALUE,
            "the fake lacks such a flag");
    CUevent& answer = out(event);
    answer = events().add(std::make_shared<Event>(Event{current_context(), flags}));
  });
}

CUresult cuEventDestroy(CUevent event) {
  return call(__func__, [&] {
    find_event(event);
    events().remove(event);
  });
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
  return cuEventRecordWithFlags(event, stream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuEventRecordWithFlags(CUevent event_handle, CUstream stream_handle, unsigned flags) {
  return call(__func__, [&] {
    const auto stream = find_stream(stream_handle);
    const auto event = find_event(event_handle);
    require(event->context == stream->context, CUDA_ERROR_INVALID_HANDLE,
            "the event and the stream belong to different contexts");
    require_external_flag_fits(*stream, flags);
    if (flags == CU_EVENT_RECORD_EXTERNAL) {
      enqueue(*stream, {.records = event_handle});
      return;
    }
    if (stream->captured.capture) {
      require_unspoiled(*stream->captured.capture);
    } else {
      enqueue(*stream, {});
      event->task = stream->tail;
    }
    event->captured = stream->captured;
  });
}

CUresult cuEventQuery(CUevent event) {
  return call(__func__, [&] {
    const auto task = task_of(*find_event(event));
    refuse_if_unsafe();
    require(!task || task->ended, CUDA_ERROR_NOT_READY, "");
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return call(__func__, [&] {
    count(&FakeCudaCounts::synchronizations);
    const auto event = find_event(handle);
    const auto task = task_of(*event);
    refuse_if_unsafe();
    await(task);
    enter(*event->context);
  });
}

CUresult cuEventElapsedTime(float* milliseconds, CUevent start, CUevent end) {
  return call(__func__, [&] {
    const auto time_of = [](CUevent handle) {
      const auto event = find_event(handle);
      const auto task = task_of(*event);
      require(task && (event->flags & CU_EVENT_DISABLE_TIMING) == 0, CUDA_ERROR_INVALID_HANDLE,
              "the event was never recorded, or keeps no time");
      require(task->ended, CUDA_ERROR_NOT_READY, "");
      return task->ended_at;
    };
    out(milliseconds) =
        std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}
