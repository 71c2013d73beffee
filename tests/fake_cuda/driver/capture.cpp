// Stream capture, and the calls that it forbids.
#include <algorithm>
#include <utility>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

auto& open_captures() { return immortal<std::vector<std::shared_ptr<Capture>>>(); }

template <class Conflicts>
void spoil_each(Conflicts conflicts, const char* reason) {
  bool found = false;
  for (const auto& capture : open_captures()) {
    if (conflicts(*capture)) found = capture->spoiled = true;
  }
  require(!found, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, reason);
}

void require_mode(CUstreamCaptureMode mode) {
  require(mode >= CU_STREAM_CAPTURE_MODE_GLOBAL && mode <= CU_STREAM_CAPTURE_MODE_RELAXED,
          CUDA_ERROR_INVALID_VALUE, "there is no such mode");
}

bool all_lead_to(std::set<std::size_t> reached, const std::vector<Node>& nodes) {
  for (std::size_t index = nodes.size(); index-- > 0;) {
    if (!reached.contains(index)) return false;
    reached.insert(nodes[index].after.begin(), nodes[index].after.end());
  }
  return true;
}

}  // namespace

void spoil(Capture& capture, CUresult result, const char* reason) {
  capture.spoiled = true;
  throw Refusal{result, reason};
}

void refuse_if_unsafe() {
  if (thread_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
  spoil_each(
      [](const Capture& capture) {
        if (capture.thread == std::this_thread::get_id())
          return capture.mode != CU_STREAM_CAPTURE_MODE_RELAXED;
        return capture.mode == CU_STREAM_CAPTURE_MODE_GLOBAL &&
               thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
      },
      "a capture is under way, and this thread's capture mode is not relaxed");
}

void refuse_if_capturing(const Context& context) {
  spoil_each([&](const Capture& capture) { return capture.streams[0]->context.get() == &context; },
             "a stream of the context is being captured");
}

void require_unspoiled(const Capture& capture) {
  require(!capture.spoiled, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED,
          "an earlier call spoiled the capture");
}

}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  return call(__func__, [&] {
    require_mode(out(mode));
    std::swap(*mode, thread_mode);
  });
}

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
  return call(__func__, [&] {
    require_mode(mode);
    const auto stream = find_stream(handle);
    require(stream != stream->context->legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED,
            "the legacy stream cannot be captured");
    require(!stream->captured.capture, CUDA_ERROR_ILLEGAL_STATE,
            "the stream is being captured already");
    stream->captured.capture = open_captures().emplace_back(std::make_shared<Capture>(Capture{
        .id = ++driver().last_id,
        .mode = mode,
        .thread = std::this_thread::get_id(),
        .streams = {stream},
        .graph = graphs().add(std::make_shared<Graph>(Graph{stream->context})),
    }));
  });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
  return call(__func__, [&] {
    const auto stream = find_stream(handle);
    const Frontier last = stream->captured;
    out(graph) = nullptr;
    require(last.capture != nullptr, CUDA_ERROR_ILLEGAL_STATE, "the stream is not being captured");
    Capture& capture = *last.capture;
    if (capture.streams[0] != stream) {
      spoil(capture, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
    }
    require(capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED ||
                capture.thread == std::this_thread::get_id(),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "the capture began on another thread");
    for (const auto& member : std::exchange(capture.streams, {})) member->captured = {};
    std::erase(open_captures(), last.capture);
    const bool joined = all_lead_to(last.nodes, graphs().at(capture.graph)->nodes);
    if (capture.spoiled || !joined) graphs().remove(capture.graph);
    require_unspoiled(capture);
    require(joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED,
            "another stream's work was never joined to the stream that began the capture");
    *graph = capture.graph;
  });
}

CUresult cuStreamGetCaptureInfo(CUstream handle, CUstreamCaptureStatus* status, cuuint64_t* id,
                                CUgraph* graph, const CUgraphNode** dependencies,
                                const CUgraphEdgeData** edges, std::size_t* count) {
  return call(__func__, [&] {
    require(dependencies == nullptr && edges == nullptr, CUDA_ERROR_NOT_SUPPORTED,
            "the fake has no handles for nodes");
    const auto stream = find_stream(handle);
    const auto is_captured = [](const auto& other) { return other->captured.capture != nullptr; };
    const auto& blocking = stream->context->blocking;
    require(stream != stream->context->legacy ||
                std::none_of(blocking.begin(), blocking.end(), is_captured),
            CUDA_ERROR_STREAM_CAPTURE_IMPLICIT,
            "the legacy stream was used while a blocking stream is being captured");
    const auto capture = stream->captured.capture;
    out(status) = !capture           ? CU_STREAM_CAPTURE_STATUS_NONE
                  : capture->spoiled ? CU_STREAM_CAPTURE_STATUS_INVALIDATED
                                     : CU_STREAM_CAPTURE_STATUS_ACTIVE;
    if (*status != CU_STREAM_CAPTURE_STATUS_ACTIVE) return;
    if (id != nullptr) *id = capture->id;
    if (graph != nullptr) *graph = capture->graph;
    if (count != nullptr) *count = stream->captured.nodes.size();
  });
}

CUresult cuStreamGetCaptureInfo_v2(CUstream stream, CUstreamCaptureStatus* status, cuuint64_t* id,
                                   CUgraph* graph, const CUgraphNode** dependencies,
                                   std::size_t* count) {
  return cuStreamGetCaptureInfo(stream, status, id, graph, dependencies, nullptr, count);
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  return cuStreamGetCaptureInfo(stream, status, nullptr, nullptr, nullptr, nullptr, nullptr);
}

CUresult cuGraphDestroy(CUgraph graph) {
  return call(__func__, [&] {
    graphs().at(graph, CUDA_ERROR_INVALID_VALUE);
    for (const auto& capture : open_captures()) {
      require(capture->graph != graph, CUDA_ERROR_ILLEGAL_STATE,
              "the graph is still being captured");
    }
    graphs().remove(graph);
  });
}
