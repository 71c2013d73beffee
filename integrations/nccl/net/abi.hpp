// The binary interface through which NCCL loads a network plugin: version 10 (NCCL 2.26 and 2.27),
// 11 (2.28 and 2.29) and 12 (2.30 on). Only the layout is NCCL's; what the plugin never looks
// inside is void here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace meshccl::nccl {

enum class Result : int {
  Success = 0,
  SystemError = 2,
  InternalError = 3,
  InvalidUsage = 5,
  RemoteError = 6,
};

inline constexpr std::size_t kHandleBytes = 128;
/// Receives that a connection must take at once; for sends, times the buffers in one receive.
inline constexpr int kMaxRequests = 32;
inline constexpr int kHostPointer = 1;

using Logger = void (*)(int level, unsigned long subsystems, const char* file, int line,
                        const char* format, ...);
inline constexpr int kLogWarn = 2, kLogInfo = 3;
inline constexpr unsigned long kLogInitAndNet = 1 | 16, kLogEverything = ~0UL;

template <int FusedDevices>
struct Properties {
  const char* name;
  const char* pci_path;
  std::uint64_t guid;
  int pointer_kinds;
  int registration_is_global;
  int force_flush;
  int speed_mbps;
  int port;
  float latency_us;
  int max_connections;
  int max_receive_buffers;
  int offload_type;
  int offload_version;
  int fused_count;
  int fused[FusedDevices];
  std::size_t max_point_to_point_bytes;
  std::size_t max_collective_bytes;
};

using PropertiesV10 = Properties<4>;

struct PropertiesV11 {
  Properties<4> common;
  int max_multi_request;
};

struct PropertiesV12 {
  Properties<8> common;
  int max_multi_request;
  std::int16_t rail, plane;
};

/// The run of entries that every version has, in this order.
struct DataPath {
  Result (*accept)(void* listener, void** connection, void** offload);
  Result (*register_memory)(void* connection, void* data, std::size_t bytes, int kind,
                            void** region);
  void* register_dma_buffer;
  Result (*deregister_memory)(void* connection, void* region);
  Result (*send)(void* connection, void* data, std::size_t bytes, int tag, void* region,
                 void* profile, void** request);
  Result (*receive)(void* connection, int buffers, void** data, std::size_t* bytes, int* tags,
                    void** regions, void** profiles, void** request);
  Result (*flush)(void* connection, int buffers, void** data, int* bytes, void** regions,
                  void** request);
  Result (*test)(void* request, int* done, int* bytes);
  Result (*close_send)(void* connection);
  Result (*close_receive)(void* connection);
  Result (*close_listener)(void* listener);
  void* get_offload_region;
  void* receive_consumed;
  void* fuse_devices;
};

struct PluginV10 {
  const char* name;
  Result (*init)(Logger logger, void* profiler);
  Result (*devices)(int* count);
  Result (*properties)(int device, PropertiesV10* properties);
  Result (*listen)(int device, void* handle, void** listener);
  Result (*connect)(int device, void* config, void* handle, void** connection, void** offload);
  DataPath data;
};

/// From version 11 on, each NCCL communicator has a context.
template <class VersionProperties>
struct ContextPlugin {
  const char* name;
  Result (*init)(void** context, std::uint64_t communicator, void* config, Logger logger,
                 void* profiler);
  Result (*devices)(int* count);
  Result (*properties)(int device, VersionProperties* properties);
  Result (*listen)(void* context, int device, void* handle, void** listener);
  Result (*connect)(void* context, int device, void* handle, void** connection, void** offload);
  DataPath data;
  Result (*finalize)(void* context);
  Result (*set_attributes)(void* context, void* attributes);
};

using PluginV11 = ContextPlugin<PropertiesV11>;
using PluginV12 = ContextPlugin<PropertiesV12>;

static_assert(sizeof(PropertiesV10) == 104 && sizeof(PropertiesV11) == 112 &&
              sizeof(PropertiesV12) == 128);
static_assert(sizeof(PluginV10) == 20 * sizeof(void*) && sizeof(PluginV12) == 22 * sizeof(void*));

}  // namespace meshccl::nccl
