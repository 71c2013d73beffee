// An open RDMA device: its limits, its protection domain and the faults that end its queues.
#pragma once

#include <array>
#include <atomic>
#include <thread>

#include "lib/os/waker.hpp"
#include "lib/transport/queue/memory.hpp"
#include "lib/transport/verbs/api.hpp"

namespace meshccl::transport {

/// The queues of one link, which a fault of the port or the device may end.
struct VerbsWatch {
  int port = 0;
  ibv_cq* cq = nullptr;
  std::array<ibv_qp*, 2> qps{};
  std::atomic<const char*> fault = nullptr;  ///< Set by the device's event thread.
};

/// Thread-safe.
class VerbsDevice final : public MemoryDomain {
 public:
  /// Throws if the device cannot be opened, or has neither RC nor UC queue pairs.
  VerbsDevice(const VerbsApi& api, ibv_device* device, bool force_send_only);
  ~VerbsDevice() override;

  PinnedRegion pin(std::byte* data, std::size_t bytes, bool peer_writes) override;
  /// As it is now.
  ibv_port_attr port(int number) const;
  void watch(VerbsWatch& watch);
  /// On return the event thread no longer touches `watch` or its queues.
  void unwatch(VerbsWatch& watch);
  /// Throws an Error that says what could not be done on this device, and why.
  [[noreturn]] void refuse(const std::string& action, int error, const char* remedy = "") const;

  const VerbsApi& api() const { return api_; }
  const std::string& name() const { return name_; }
  ibv_context* context() const { return context_.get(); }
  /// Null for a Thunderbolt device that was opened with no cable in, since it then refuses one.
  ibv_pd* pd() const { return pd_.get(); }
  const ibv_device_attr& limits() const { return limits_; }
  bool send_only() const { return send_only_; }
  bool thunderbolt() const;
  /// Whether to close it and open it again: after a fatal error, or once a Thunderbolt cable is
  /// back.
  bool is_stale() const;
  /// Whether give_up_if_removed() can tell.
  bool shows_removal() const { return was_in_sysfs_; }
  /// If the system is removing the device, ends all its queues and returns true.
  bool give_up_if_removed();

 private:
  bool can_create(ibv_qp_type type) const;
  bool is_unplugged() const;
  void read_events();
  void watch_cable();
  void handle(const VerbsFault& fault);

  VerbsApi api_;
  std::string name_;
  const bool was_in_sysfs_;
  VerbsHandle<ibv_context> context_;
  VerbsHandle<ibv_pd> pd_;
  ibv_device_attr limits_{};
  bool send_only_ = false;
  std::atomic<bool> failed_ = false;

  std::mutex watch_mutex_;
  std::vector<VerbsWatch*> watches_;
  os::Waker stop_;
  std::thread events_;  ///< Starts with the first link, and looks out for faults.
};

}  // namespace meshccl::transport
