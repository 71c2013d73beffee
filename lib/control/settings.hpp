// Every setting, read once from the environment. An empty variable is unset.
#pragma once

#include <chrono>
#include <meshccl/join.hpp>
#include <string>
#include <vector>

#include "algorithms/program.hpp"

namespace meshccl::control {

enum class TransportKind : std::uint8_t { Auto, Verbs, Fabric, Tcp, Shm };

struct Settings {
  Algorithm algorithm = Algorithm::Auto;          ///< MESHCCL_ALGORITHM
  TransportKind transport = TransportKind::Auto;  ///< MESHCCL_TRANSPORT
  std::string topology;                           ///< MESHCCL_TOPOLOGY
  bool reproducible = false;                      ///< MESHCCL_REPRODUCIBLE
  std::string root;                               ///< MESHCCL_ROOT
  std::string token;                              ///< MESHCCL_TOKEN
  LogLevel log = LogLevel::Warn;                  ///< MESHCCL_LOG
  std::string trace;                              ///< MESHCCL_TRACE: a folder, one file per rank.
  /// MESHCCL_TIMEOUT: how long a call waits for a rank that is alive but late; 0 for ever.
  std::chrono::milliseconds timeout = std::chrono::minutes(30);
  /// MESHCCL_PEER_TIMEOUT: how long a rank may answer nothing, by any route, before it is dead.
  std::chrono::milliseconds peer_timeout = std::chrono::seconds(3);
  /// How long joining waits for a rank: `timeout` if that was set.
  std::chrono::milliseconds join_timeout = std::chrono::seconds(90);
  int size = 0;                     ///< MESHCCL_SIZE
  std::vector<std::string> ignore;  ///< MESHCCL_IGNORE: patterns of interface names.
  std::string provider;             ///< MESHCCL_PROVIDER: libfabric's; empty to choose by port.
  std::uint8_t traffic_class = 0;   ///< MESHCCL_TRAFFIC_CLASS
  std::uint8_t service_level = 0;   ///< MESHCCL_SERVICE_LEVEL
  bool send_only = false;           ///< MESHCCL_SEND_ONLY
  int threads = 0;                  ///< MESHCCL_THREADS; 0 to choose by the cores.
  int cuda_pool = 64;               ///< MESHCCL_CUDA_POOL, in MiB.
  /// MESHCCL_CUDA_HOLD: how long a failed call holds its stream before its kernel traps.
  std::chrono::milliseconds cuda_hold = std::chrono::seconds(10);
};

/// Throws on a value that it cannot read.
Settings read_settings();

/// One row of the table of settings.
struct SettingInfo {
  std::string name;
  std::string value;  ///< The token's is hidden.
  std::string default_value;
  std::string accepts;
  std::string help;
  bool must_agree = false;  ///< Ranks that differ in it cannot join.
};
std::vector<SettingInfo> describe_settings(const Settings& settings);
/// A warning for each MESHCCL_ variable that looks like a misspelt setting.
std::vector<std::string> misspelt_settings();

/// The variable without surrounding blanks; empty if unset.
std::string environment_text(const char* name);
/// Throws an Error that names `what`.
int parse_whole_number(const std::string& what, const std::string& text, int least, int most);

}  // namespace meshccl::control
