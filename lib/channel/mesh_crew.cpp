// Serving the bulk lanes of several links at once.
//
// Each link gets a thread for one round. Only the moving of bytes runs in parallel: a thread takes
// frames and places under one mutex, and only notes what arrives. The driver delivers those frames
// after the round, so the layers above never see a second thread.

#include "lib/channel/mesh.hpp"

namespace meshccl::channel {

class Mesh::CrewSink final : public transport::LinkSink {
 public:
  CrewSink(Mesh& mesh, LinkPort& port) : mesh_(mesh), port_(port) {}

  std::byte* place(const transport::FrameHeader& header) override {
    const std::lock_guard lock(mesh_.crew_mutex_);
    return mesh_.place(port_, header);
  }

  void deliver(transport::Lane, const transport::FrameHeader& header,
               const std::byte* payload) override {
    Arrived& arrived = port_.arrived.emplace_back(Arrived{header, payload});
    if (port_.find_placement(payload) != port_.placements.end()) return;
    std::byte* home = place(header);
    if (home == nullptr) {
      const std::lock_guard lock(mesh_.crew_mutex_);
      arrived.copy = mesh_.pool_.take(header.length);
      home = arrived.copy.get();
    }
    os::copy_payload(home, payload, header.length);
    arrived.payload = home;
  }

 private:
  Mesh& mesh_;
  LinkPort& port_;
};

bool Mesh::poll_with_crew() {
  crew_ports_.clear();
  for (LinkPort& port : ports_) {
    if (is_crewed(port, transport::Lane::Bulk)) crew_ports_.push_back(&port);
  }
  std::atomic<bool> moved = false;
  crew_.run(crew_ports_.size(), [&](std::size_t index) {
    LinkPort& port = *crew_ports_[index];
    LaneQueue& queue = port.queue(transport::Lane::Bulk);
    std::unique_lock lock(crew_mutex_);
    while (queue.current != nullptr || take_next(port, queue)) {
      lock.unlock();
      const bool taken =
          port.link->send(transport::Lane::Bulk, queue.header, queue.current->payload);
      lock.lock();
      if (!count_offer(port, queue.header, taken)) break;
      release(std::exchange(queue.current, nullptr));
      moved = true;
    }
    lock.unlock();
    CrewSink sink(*this, port);
    if (!port.link->poll(transport::Lane::Bulk, sink)) return;
    moved = true;
    port.note_movement(transport::Lane::Bulk);
  });

  for (LinkPort* port : crew_ports_) {
    link_failed_ |= port->link->failed();
    for (const Arrived& arrived : port->arrived) {
      receive(*port, transport::Lane::Bulk, arrived.header, arrived.payload);
    }
    port->arrived.clear();
  }
  return moved;
}

}  // namespace meshccl::channel
