// Replays of graphs, and the user objects that graphs keep alive.
#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

struct Runnable {
  std::shared_ptr<const Graph> graph;  ///< A copy, with references of its own to the user objects.
  std::shared_ptr<Task> last_launch;
};

struct UserObject {
  std::weak_ptr<void> life;
  std::vector<std::shared_ptr<void>> callers;  ///< The references that the program holds.
};

auto& runnables() { return immortal<Table<CUgraphExec, Runnable>>(); }
auto& user_objects() { return immortal<Table<CUuserObject, UserObject>>(); }

std::shared_ptr<UserObject> find_user_object(CUuserObject handle, unsigned count) {
  require(count > 0, CUDA_ERROR_INVALID_VALUE, "the count must not be 0");
  return user_objects().at(handle, CUDA_ERROR_INVALID_VALUE);
}

void release_references(UserObject& object, unsigned count) {
  require(count <= object.callers.size(), CUDA_ERROR_INVALID_VALUE,
          "the caller does not hold so many references");
  object.callers.resize(object.callers.size() - count);
}

void require_alive(const Node& node) {
  require(node.module == nullptr || modules().has(node.module), CUDA_ERROR_INVALID_HANDLE,
          "the module of a kernel in the graph has been unloaded");
  for (const CUevent event : {node.awaits, node.records}) {
    require(event == nullptr || events().has(event), CUDA_ERROR_INVALID_HANDLE,
            "an event in the graph has been destroyed");
  }
}

}  // namespace
}  // namespace fake_cuda

using namespace fake_cuda;

CUresult cuGraphGetNodes(CUgraph graph, CUgraphNode* nodes, std::size_t* count) {
  return call(__func__, [&] {
    require(nodes == nullptr, CUDA_ERROR_NOT_SUPPORTED, "the fake has no handles for nodes");
    out(count) = graphs().at(graph, CUDA_ERROR_INVALID_VALUE)->nodes.size();
  });
}

CUresult cuGraphInstantiate(CUgraphExec* runnable, CUgraph handle, unsigned long long) {
  return call(__func__, [&] {
    const auto graph = graphs().at(handle, CUDA_ERROR_INVALID_VALUE);
    enter(*graph->context);
    for (const Node& node : graph->nodes) require_alive(node);
    CUgraphExec& answer = out(runnable);
    answer = runnables().add(std::make_shared<Runnable>(Runnable{std::make_shared<Graph>(*graph)}));
  });
}

CUresult cuGraphLaunch(CUgraphExec runnable_handle, CUstream stream_handle) {
  return call(__func__, [&] {
    count(&FakeCudaCounts::graph_launches);
    const auto runnable = runnables().at(runnable_handle, CUDA_ERROR_INVALID_VALUE);
    const auto stream = find_stream(stream_handle);
    if (const auto capture = stream->captured.capture) {
      spoil(*capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a replay cannot be captured");
    }
    wait_for_room(*stream);
    const Graph& graph = *runnable->graph;
    enter(*graph.context);
    for (const Node& node : graph.nodes) require_alive(node);

    Tasks before = predecessors(*stream);
    before.push_back(runnable->last_launch);
    const auto start = submit(graph.context, before);
    Tasks tasks;
    for (const Node& node : graph.nodes) {
      Tasks after{start};
      for (const std::size_t index : node.after) after.push_back(tasks[index]);
      // An external node acts on its event as of the launch, as the eager call would.
      if (node.awaits != nullptr) after.push_back(events().at(node.awaits)->task);
      tasks.push_back(submit_node(graph.context, after, node));
      if (node.records != nullptr) {
        const auto event = events().at(node.records);
        event->task = tasks.back();
        event->captured = {};
      }
    }
    tasks.push_back(start);
    stream->tail = runnable->last_launch = submit(graph.context, tasks);
    if (!stream->tail->ended) stream->tail->held = runnable->graph;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec runnable) {
  return call(__func__, [&] {
    runnables().at(runnable, CUDA_ERROR_INVALID_VALUE);
    runnables().remove(runnable);
  });
}

CUresult cuUserObjectCreate(CUuserObject* handle, void* data, CUhostFn destroy, unsigned references,
                            unsigned flags) {
  return call(__func__, [&] {
    require(destroy != nullptr && references > 0 && flags == CU_USER_OBJECT_NO_DESTRUCTOR_SYNC,
            CUDA_ERROR_INVALID_VALUE,
            "it needs a destructor, a reference and CU_USER_OBJECT_NO_DESTRUCTOR_SYNC");
    CUuserObject& answer = out(handle);
    const auto object = std::make_shared<UserObject>();
    answer = user_objects().add(object);
    // Every reference is dropped under the lock. The destructor runs later, on another thread.
    const std::shared_ptr<void> life(data, [destroy, made = answer](void* owned) {
      user_objects().remove(made);
      submit(nullptr, {}, [destroy, owned] { destroy(owned); });
    });
    object->life = life;
    object->callers.assign(references, life);
  });
}

CUresult cuUserObjectRetain(CUuserObject handle, unsigned count) {
  return call(__func__, [&] {
    const auto object = find_user_object(handle, count);
    object->callers.insert(object->callers.end(), count, object->life.lock());
  });
}

CUresult cuUserObjectRelease(CUuserObject handle, unsigned count) {
  return call(__func__, [&] { release_references(*find_user_object(handle, count), count); });
}

CUresult cuGraphRetainUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count,
                                 unsigned flags) {
  return call(__func__, [&] {
    const auto graph = graphs().at(graph_handle, CUDA_ERROR_INVALID_VALUE);
    const auto object = find_user_object(handle, count);
    const auto life = object->life.lock();
    if (flags == CU_GRAPH_USER_OBJECT_MOVE) release_references(*object, count);
    for (unsigned i = 0; i < count; ++i) graph->objects.emplace(handle, life);
  });
}

CUresult cuGraphReleaseUserObject(CUgraph graph_handle, CUuserObject handle, unsigned count) {
  return call(__func__, [&] {
    auto& objects = graphs().at(graph_handle, CUDA_ERROR_INVALID_VALUE)->objects;
    require(count > 0 && count <= objects.count(handle), CUDA_ERROR_INVALID_VALUE,
            "the graph does not hold so many references");
    for (unsigned i = 0; i < count; ++i) objects.erase(objects.find(handle));
  });
}
