// The entry points that NCCL calls. No exception passes them.
#include <unistd.h>

#include <cstdlib>

#include "integrations/nccl/net/abi.hpp"
#include "integrations/nccl/net/mesh.hpp"
#include "integrations/nccl/net/protocols.hpp"

namespace meshccl::nccl {
namespace {

constexpr const char* kName = "meshccl";

// NCCL's interface leaves no place for these but the process. The mesh outlives NCCL's
// communicators, and its unloading of the plugin, because other ranks may be relaying through it.
std::atomic<Logger> nccl_logger = nullptr;
std::atomic<Mesh*> the_mesh = nullptr;
std::atomic<bool> exiting = false;

void say(LogLevel level, const std::string& line) {
  const Logger logger = nccl_logger;
  const bool warning = level <= LogLevel::Warn;
  // Leaving aborts the waits for greetings, which the library would report as failures.
  if (logger == nullptr || (exiting && !warning)) return;
  logger(warning ? kLogWarn : kLogInfo, warning ? kLogEverything : kLogInitAndNet, kName, 0,
         "NET/meshccl : %s", line.c_str());
}

Result result_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  switch (ours != nullptr ? ours->code() : ErrorCode::System) {
    case ErrorCode::System:
      return Result::SystemError;
    case ErrorCode::InvalidArgument:
    case ErrorCode::InvalidUsage:
      return Result::InvalidUsage;
    case ErrorCode::Remote:
    case ErrorCode::Timeout:
      return Result::RemoteError;
    case ErrorCode::Internal:
      break;
  }
  return Result::InternalError;
}

template <class Body>
Result attempt(const char* action, Body body) noexcept {
  try {
    body();
    return Result::Success;
  } catch (const std::exception& error) {
    if (!exiting) say(LogLevel::Error, std::string("cannot ") + action + ": " + error.what());
    return result_of(error);
  }
}

template <class Body>
Result attempt_on(void* handle, Body body) noexcept {
  Connection& connection = *static_cast<Connection*>(handle);
  try {
    body(connection);
    return Result::Success;
  } catch (const std::exception& error) {
    if (!exiting && connection.first_failure()) {
      say(LogLevel::Error, connection.description() + " failed: " + error.what());
    }
    return result_of(error);
  }
}

Mesh& mesh() {
  Mesh* const joined = the_mesh;
  if (joined == nullptr) throw Error(ErrorCode::Internal, "init has not succeeded");
  return *joined;
}

Mesh& device(int index) {
  if (index != 0) throw Error(ErrorCode::Internal, "there is no device " + std::to_string(index));
  return mesh();
}

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// A process may load a model for many minutes before it makes its first communicator.
std::optional<std::chrono::milliseconds> default_timeout() {
  if (!variable("MESHCCL_TIMEOUT").empty()) return {};
  return std::chrono::minutes(30);
}

/// NCCL's callers keep a store of their own on MASTER_PORT, with or without torchrun.
std::optional<std::string> default_root() {
  const std::string host = variable("MASTER_ADDR"), port_text = variable("MASTER_PORT");
  char* end = nullptr;
  const long port = std::strtol(port_text.c_str(), &end, 10);
  // The library reports whatever is missing or malformed.
  if (!variable("MESHCCL_ROOT").empty() || host.empty() || *end != 0 || port < 1 || port > 65535)
    return {};
  const bool bare_ipv6 = host.find(':') != std::string::npos && host.front() != '[';
  return (bare_ipv6 ? "[" + host + "]" : host) + ":" + std::to_string(port + 1);
}

void join_once() {
  static std::mutex mutex;
  static pid_t owner = 0;
  const std::lock_guard lock(mutex);
  forbid_ll128();
  if (the_mesh != nullptr) return;
  say(LogLevel::Info, std::string("version ") + version() + "; waiting for every process to join");
  the_mesh = new Mesh(
      Communicator::from_env({.timeout = default_timeout(), .log = say, .root = default_root()}));
  owner = ::getpid();
  std::atexit([] {
    // A forked child has the memory, but neither the threads nor the right to close the links.
    if (::getpid() != owner) return;
    exiting = true;
    attempt("leave the job", [] { mesh().leave(); });
  });
  say(LogLevel::Info, "joined as rank " + std::to_string(mesh().rank()) + " of " +
                          std::to_string(mesh().size()) + ", at " +
                          std::to_string(mesh().speed_mbps()) + " Mbit/s");
}

Result init(Logger logger, void* /*profiler*/) {
  nccl_logger = logger;
  return attempt("join the job", join_once);
}

Result count_devices(int* count) {
  *count = 1;
  return Result::Success;
}

template <int FusedDevices>
Result describe(int index, Properties<FusedDevices>* properties) {
  return attempt("describe the device", [&] {
    // The device stands for all the ports, so it has no place on the PCI tree.
    *properties = {.name = kName,
                   .pci_path = nullptr,
                   .pointer_kinds = kHostPointer,
                   .speed_mbps = device(index).speed_mbps(),
                   .port = 1,
                   .max_connections = 1 << 16,
                   .max_receive_buffers = kMaxReceiveBuffers,
                   .fused_count = 1,
                   .fused = {0},
                   .max_point_to_point_bytes = kMaxMessageBytes,
                   .max_collective_bytes = kMaxMessageBytes};
  });
}

Result describe_v11(int index, PropertiesV11* properties) {
  properties->max_multi_request = 1;
  return describe(index, &properties->common);
}

Result describe_v12(int index, PropertiesV12* properties) {
  properties->max_multi_request = 1;
  properties->rail = properties->plane = -1;
  return describe(index, &properties->common);
}

Result listen(int index, void* handle, void** listener) {
  *listener = nullptr;
  return attempt("listen", [&] { *listener = device(index).listen(handle); });
}

Result connect(int index, void* /*config*/, void* handle, void** connection, void** /*offload*/) {
  *connection = nullptr;
  return attempt("connect", [&] { *connection = device(index).connect(handle); });
}

Result accept(void* listener, void** connection, void** /*offload*/) {
  *connection = nullptr;
  return attempt("accept",
                 [&] { *connection = mesh().accept(*static_cast<Mesh::Listener*>(listener)); });
}

/// Memory that cannot be registered still works, by copying.
std::shared_ptr<void> try_to_register(void* data, std::size_t bytes) {
  static std::atomic<bool> warned = false;
  try {
    return bytes == 0 ? nullptr : mesh().register_memory(data, bytes);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::System) throw;
    if (!warned.exchange(true)) {
      say(LogLevel::Warn,
          std::string("NCCL's buffers will be copied, which is slower: ") + error.what());
    }
    return nullptr;
  }
}

Result register_memory(void* connection, void* data, std::size_t bytes, int kind, void** region) {
  return attempt("register memory", [&] {
    if (kind != kHostPointer) throw Error(ErrorCode::Internal, "only host memory is supported");
    *region =
        static_cast<Connection*>(connection)->add_region(data, bytes, try_to_register(data, bytes));
  });
}

Result deregister_memory(void* connection, void* region) {
  return attempt_on(connection, [&](Connection& end) { end.remove_region(region); });
}

Result send(void* connection, void* data, std::size_t bytes, int tag, void* /*region*/,
            void* /*profile*/, void** request) {
  *request = nullptr;
  return attempt_on(connection, [&](Connection& end) { *request = end.send(data, bytes, tag); });
}

Result receive(void* connection, int buffers, void** data, std::size_t* bytes, int* tags,
               void** /*regions*/, void** /*profiles*/, void** request) {
  *request = nullptr;
  return attempt_on(connection,
                    [&](Connection& end) { *request = end.receive(buffers, data, bytes, tags); });
}

/// Host memory needs no flush, and a null request says that there is nothing to wait for.
Result flush(void* /*connection*/, int /*buffers*/, void** /*data*/, int* /*bytes*/,
             void** /*regions*/, void** request) {
  *request = nullptr;
  return Result::Success;
}

Result test(void* request, int* done, int* bytes) {
  auto& transfer = *static_cast<Connection::Transfer*>(request);
  *done = 0;
  return attempt_on(transfer.connection,
                    [&](Connection& end) { *done = end.test(transfer, bytes); });
}

template <class Object>
Result close(void* object) {
  if (object == nullptr) return Result::Success;
  return attempt("close", [&] { mesh().close(static_cast<Object*>(object)); });
}

constexpr DataPath kDataPath = {
    .accept = accept,
    .register_memory = register_memory,
    .deregister_memory = deregister_memory,
    .send = send,
    .receive = receive,
    .flush = flush,
    .test = test,
    .close_send = close<Connection>,
    .close_receive = close<Connection>,
    .close_listener = close<Mesh::Listener>,
};

/// All of NCCL's communicators share the mesh, so a context holds nothing of its own.
template <class VersionProperties>
constexpr ContextPlugin<VersionProperties> with_contexts(Result (*properties)(int,
                                                                              VersionProperties*)) {
  return {
      .name = kName,
      .init =
          [](void** context, std::uint64_t, void*, Logger logger, void* profiler) {
            const Result result = init(logger, profiler);
            *context = the_mesh;
            return result;
          },
      .devices = count_devices,
      .properties = properties,
      .listen = [](void*, int index, void* handle,
                   void** listener) { return listen(index, handle, listener); },
      .connect =
          [](void*, int index, void* handle, void** connection, void** offload) {
            return connect(index, nullptr, handle, connection, offload);
          },
      .data = kDataPath,
      .finalize = [](void*) { return Result::Success; },
      .set_attributes = [](void*, void*) { return Result::Success; },
  };
}

}  // namespace

extern "C" {
MESHCCL_API constinit PluginV10 ncclNetPlugin_v10 = {kName,  init,    count_devices, describe<4>,
                                                     listen, connect, kDataPath};
MESHCCL_API constinit PluginV11 ncclNetPlugin_v11 = with_contexts(describe_v11);
MESHCCL_API constinit PluginV12 ncclNetPlugin_v12 = with_contexts(describe_v12);
}

}  // namespace meshccl::nccl
