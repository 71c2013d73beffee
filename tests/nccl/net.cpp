#include "tests/nccl/net.hpp"

#include <dlfcn.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <thread>

namespace meshccl::nccl {
namespace {

thread_local char latest_warning[2048];

void log_as_nccl(int level, unsigned long, const char*, int, const char* format, ...) {
  char line[sizeof latest_warning];
  va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  if (level == kLogWarn) std::memcpy(latest_warning, line, sizeof line);
  std::fprintf(stderr, "NCCL %s %s\n", level == kLogWarn ? "WARN" : "INFO", line);
}

/// NCCL passes memory that it has not cleared, so every field must be set.
template <class VersionProperties>
auto read_properties(Result (*describe)(int, VersionProperties*)) {
  VersionProperties all;
  std::memset(&all, 0x55, sizeof all);
  check(describe(0, &all));
  if constexpr (requires { all.rail; }) expect(all.rail == -1 && all.plane == -1, "no rail");
  if constexpr (requires { all.common; }) {
    expect(all.max_multi_request == 1, "no multi-requests");
    return all.common;
  } else {
    return all;
  }
}

}  // namespace

void check(Result result) {
  if (result != Result::Success) throw PluginFailure(result, latest_warning);
}

void expect(bool condition, const std::string& what) {
  if (!condition) throw std::logic_error("expected " + what);
}

void on_own_thread(const std::function<void()>& body) {
  std::exception_ptr error;
  std::thread([&] {
    try {
      body();
    } catch (...) {
      error = std::current_exception();
    }
  }).join();
  if (error) std::rethrow_exception(error);
}

template <class Plugin>
void Net::open(const Plugin& plugin) {
  static int traffic_class = -1;
  expect(std::string(plugin.name) == "meshccl", "the name meshccl");
  data = plugin.data;
  if constexpr (std::is_same_v<Plugin, PluginV10>) {
    check(plugin.init(log_as_nccl, nullptr));
    listen_ = [&plugin](void* handle, void** made) { return plugin.listen(0, handle, made); };
    connect_ = [&plugin](void* handle, void** made) {
      void* offload = nullptr;
      return plugin.connect(0, &traffic_class, handle, made, &offload);
    };
  } else {
    const Result result = plugin.init(&context_, 7, &traffic_class, log_as_nccl, nullptr);
    if (result != Result::Success) check(plugin.finalize(context_));
    check(result);
    finalize_ = plugin.finalize;
    listen_ = [&plugin, this](void* handle, void** made) {
      return plugin.listen(context_, 0, handle, made);
    };
    connect_ = [&plugin, this](void* handle, void** made) {
      void* offload = nullptr;
      return plugin.connect(context_, 0, handle, made, &offload);
    };
  }

  expect(std::getenv("NCCL_PROTO") != nullptr, "NCCL_PROTO to be set before NCCL reads it");

  int devices = 0;
  check(plugin.devices(&devices));
  const auto device = read_properties(plugin.properties);
  expect(devices == 1 && std::string(device.name) == "meshccl" && device.pci_path == nullptr,
         "one virtual device");
  expect(
      device.pointer_kinds == kHostPointer && device.offload_type == 0 && device.force_flush == 0,
      "host pointers and no offload");
  expect(device.fused_count == 1 && device.fused[0] == 0 && data.fuse_devices == nullptr,
         "no fusion");
  expect(device.max_point_to_point_bytes == 1 << 30 && device.max_collective_bytes == 1 << 30,
         "messages of up to 1 GiB");
  speed_mbps = device.speed_mbps;
  max_receive_buffers = device.max_receive_buffers;
}

Net::Net(const std::string& path, int version)
    : library_(::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (library_ == nullptr) throw std::runtime_error(::dlerror());
  const std::string symbol = "ncclNetPlugin_v" + std::to_string(version);
  const void* table = ::dlsym(library_, symbol.c_str());
  if (table == nullptr) throw std::runtime_error("the plugin has no " + symbol);
  if (version == 10) open(*static_cast<const PluginV10*>(table));
  if (version == 11) open(*static_cast<const PluginV11*>(table));
  if (version == 12) open(*static_cast<const PluginV12*>(table));
}

Net::~Net() {
  if (finalize_ != nullptr) finalize_(context_);
  ::dlclose(library_);
}

void* Net::listen(HandleBytes& handle) const {
  void* listener = nullptr;
  check(listen_(handle.data(), &listener));
  expect(listener != nullptr, "a listener");
  return listener;
}

void* Net::connect(HandleBytes& handle) const {
  void* connection = nullptr;
  check(connect_(handle.data(), &connection));
  return connection;
}

void* Net::accept(void* listener) const {
  void *connection = nullptr, *offload = nullptr;
  check(data.accept(listener, &connection, &offload));
  return connection;
}

void* Net::send(void* connection, void* from, std::size_t bytes, int tag, void* region) const {
  void* request = nullptr;
  check(data.send(connection, from, bytes, tag, region, nullptr, &request));
  return request;
}

void* Net::receive(void* connection, void* to, std::size_t bytes, int tag, void* region) const {
  // With its low-latency protocols, NCCL comes in with 1 here.
  void *request = reinterpret_cast<void*>(1), *profile = nullptr;
  check(data.receive(connection, 1, &to, &bytes, &tag, &region, &profile, &request));
  return request;
}

bool Net::test(void* request, int* sizes) const {
  int done = 0;
  check(data.test(request, &done, sizes));
  return done != 0;
}

int Net::wait(void* request) const {
  if (request == nullptr) throw std::logic_error("expected a request");
  int sizes[32] = {};
  while (!test(request, sizes)) std::this_thread::yield();
  return sizes[0];
}

}  // namespace meshccl::nccl
