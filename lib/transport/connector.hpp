// Where the data path gets its links from. Set-up happens behind this interface, on another thread.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/transport/link.hpp"
#include "topology/network.hpp"

namespace meshccl::transport {

struct Connection {
  LinkId id = 0;
  std::unique_ptr<Link> link;  ///< Null if a dial failed.
  std::string error = {};
  bool refused = false;  ///< The peer's host answered that nothing listens: its process is gone.
  /// Not the result of a dial: this host says that the link's port has no carrier, or is gone.
  bool unplugged = false;
};

/// Any thread may call. Links must be destroyed before their Connector.
class Connector {
 public:
  virtual ~Connector() = default;

  /// Starts to connect one of this rank's links; ignored while an attempt is under way. Either end
  /// may dial, or both at once. A success gives a Connection at both ends, which replaces any
  /// earlier one; the last that each end gets is the same. A failure, within about a second, gives
  /// one at this end.
  virtual void dial(LinkId id) = 0;
  /// The connections and failures since the last call, in order.
  virtual std::vector<Connection> take() = 0;
  /// `notify` is called, from any thread, whenever take() has something new.
  virtual void on_ready(std::function<void()> notify) = 0;
  /// Registers memory with every RDMA device in use until the handle is dropped; throws if it
  /// cannot. Null when no link could gain from it.
  virtual std::shared_ptr<void> register_memory(void* data, std::size_t bytes) = 0;
};

}  // namespace meshccl::transport
