// The plugin as NCCL sees it: loaded with dlopen, and called through one version of its table.
#pragma once

#include <array>
#include <functional>
#include <stdexcept>
#include <string>
#include <vector>

#include "integrations/nccl/net/abi.hpp"

namespace meshccl::nccl {

using HandleBytes = std::array<unsigned char, kHandleBytes>;

/// A call that did not succeed; what() is the plugin's latest warning.
struct PluginFailure : std::runtime_error {
  PluginFailure(Result code, const std::string& warning)
      : std::runtime_error(warning), result(code) {}
  Result result;
};

void check(Result result);
/// Throws unless `condition` holds.
void expect(bool condition, const std::string& what);
/// Runs `body` on a new thread and waits, as NCCL's init, proxy and progress threads take turns.
void on_own_thread(const std::function<void()>& body);

/// One NCCL communicator's hold on the plugin: dlopen and init, then finalize and dlclose.
class Net {
 public:
  Net(const std::string& path, int version);
  Net(const Net&) = delete;
  Net& operator=(const Net&) = delete;
  ~Net();

  void* listen(HandleBytes& handle) const;
  /// Each of these may give null, for "call again".
  void* connect(HandleBytes& handle) const;
  void* accept(void* listener) const;
  void* send(void* connection, void* data, std::size_t bytes, int tag = 0,
             void* region = nullptr) const;
  void* receive(void* connection, void* data, std::size_t bytes, int tag = 0,
                void* region = nullptr) const;

  bool test(void* request, int* sizes) const;
  /// Tests until done, and gives the first size.
  int wait(void* request) const;

  DataPath data{};
  int speed_mbps = 0, max_receive_buffers = 0;

 private:
  template <class Plugin>
  void open(const Plugin& plugin);

  void* library_;
  void* context_ = nullptr;
  std::function<Result(void*, void**)> listen_, connect_;
  Result (*finalize_)(void*) = nullptr;
};

}  // namespace meshccl::nccl
