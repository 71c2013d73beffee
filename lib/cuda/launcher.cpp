#include "lib/cuda/launcher.hpp"

namespace meshccl::cuda {

constexpr int kNotCapturing = 0, kCapturing = 1;

// This communicator's calls in one capture. The CUDA graph owns it, and a thread of the driver
// destroys it, which therefore must not call CUDA.
struct Launcher::Graph {
  explicit Graph(Station& home) : station(home) {
    std::unique_lock lock(station.mutex);
    if (station.spare_events.empty()) {
      lock.unlock();
      latest = new_event();
    } else {
      latest = station.spare_events.back();
      station.spare_events.pop_back();
    }
    ++station.graphs;
  }
  Graph(const Graph&) = delete;
  ~Graph() {
    const std::lock_guard lock(station.mutex);
    station.spare_events.push_back(latest);
    --station.graphs;
  }

  Station& station;
  /// Orders the calls within the capture, which may span streams.
  Event latest = nullptr;
  bool has_calls = false;
  std::list<Ticket> tickets;
};

CaptureState CaptureState::of(Stream stream) {
  int status = kNotCapturing;
  CaptureState state;
  driver().capture_info(stream, &status, &state.id, &state.graph, nullptr, nullptr, nullptr);
  if (status == kNotCapturing) return {};
  if (status == kCapturing) return state;
  throw Error(ErrorCode::InvalidArgument,
              "an earlier CUDA call has spoilt this stream's capture; end it, and capture again");
}

void Launcher::prepare(std::span<const CudaCall> group, const CudaCommunicator* owner) {
  server_.throw_if_ended();
  for (const std::uint64_t served = server_.eager_served(); reclaimed_ < served; ++reclaimed_) {
    spare_.splice(spare_.begin(), issued_, issued_.begin());
  }
  if (spare_.empty()) spare_.emplace_back();
  writer_.write(spare_.front(), group, owner);
}

void Launcher::launch(Stream stream, const CaptureState& capture) {
  const Driver& cu = driver();
  Ticket& ticket = spare_.front();
  if (capture.graph == nullptr) {
    // It waits even on the same stream as last time: a replay may have come between.
    cu.wait_event(stream, station_.chain, 0);
    launch_kernel(ticket, stream);
    issued_.splice(issued_.end(), spare_, spare_.begin());
    server_.expect_call(true);
    cu.record_event(station_.chain, stream, 0);
    return;
  }

  const std::shared_ptr<Graph> graph = graph_of(capture);
  if (graph->has_calls) {
    cu.wait_event(stream, graph->latest, 0);
  } else {
    cu.wait_event(stream, station_.chain, kExternal);
  }
  ticket.graph = graph;
  graph->tickets.splice(graph->tickets.end(), spare_, spare_.begin());
  launch_kernel(ticket, stream);
  // Any call may turn out to be the graph's last.
  cu.record_event(station_.chain, stream, kExternal);
  cu.record_event(graph->latest, stream, 0);
  graph->has_calls = true;
  server_.expect_call(false);
}

std::shared_ptr<Launcher::Graph> Launcher::graph_of(const CaptureState& capture) {
  if (const auto known = graphs_.find(capture.id); known != graphs_.end()) {
    if (auto graph = known->second.lock()) return graph;
  }
  std::erase_if(graphs_, [](const auto& known) { return known.second.expired(); });

  const RelaxedCapture relaxed;
  using Owner = std::shared_ptr<Graph>;
  constexpr unsigned kNoDestructorSync = 1, kMove = 1;
  auto graph = std::make_shared<Graph>(station_);
  auto owner = std::make_unique<Owner>(graph);
  const auto drop = [](void* dropped) { delete static_cast<Owner*>(dropped); };
  CUuserObject_st* object = nullptr;
  driver().create_user_object(&object, owner.get(), drop, 1, kNoDestructorSync);
  [[maybe_unused]] const Owner* now_the_objects = owner.release();
  if (const int result = driver().retain_user_object.unchecked(capture.graph, object, 1, kMove)) {
    driver().release_user_object.unchecked(object, 1);
    throw_driver_error(driver().retain_user_object.name, result);
  }
  graphs_[capture.id] = graph;
  return graph;
}

void Launcher::launch_kernel(Ticket& ticket, Stream stream) {
  server_.publish_tickets();
  Word lanes = station_.lanes.memory().gpu, turn = station_.turn;
  Word call = reinterpret_cast<Word>(&ticket);
  void* arguments[] = {&lanes, &turn, &call, &ticket.first, &ticket.last};
  driver().launch(gpu_.courier(), ticket.lanes, 1, 1, kThreadsPerLane, 1, 1, 0, stream, arguments,
                  nullptr);
}

void Launcher::follow(Stream follower, Stream leader) {
  driver().record_event(station_.crossing, leader, 0);
  driver().wait_event(follower, station_.crossing, 0);
}

Stream Launcher::side_stream(const CaptureState& capture) {
  const RelaxedCapture relaxed;
  if (capture.graph == nullptr) {
    if (station_.eager_side_stream == nullptr) station_.eager_side_stream = new_stream();
    return station_.eager_side_stream;
  }
  Stream idle = nullptr;
  for (const Stream stream : station_.captured_side_streams) {
    int status = kNotCapturing;
    CaptureState state;
    driver().capture_info(stream, &status, &state.id, nullptr, nullptr, nullptr, nullptr);
    if (status == kNotCapturing) idle = stream;
    if (status == kCapturing && state.id == capture.id) return stream;
  }
  return idle != nullptr ? idle : station_.captured_side_streams.emplace_back(new_stream());
}

}  // namespace meshccl::cuda
