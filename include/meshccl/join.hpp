// What the ranks of a job need to find each other.
#pragma once

#include <array>
#include <chrono>
#include <functional>
#include <meshccl/error.hpp>
#include <optional>
#include <string>

namespace meshccl {

/// Holds the address of the process that created it, and the job's secret. That process must
/// join as one of the ranks.
struct UniqueId {
  MESHCCL_API static UniqueId create();
  /// The same, with only the addresses of the interfaces whose names `use` accepts.
  MESHCCL_API static UniqueId create_on(const std::function<bool(const std::string&)>& use);
  /// An id that every rank can make for itself. They meet at `root`, HOST:PORT, where rank 0 will
  /// listen, and the secret is MESHCCL_TOKEN.
  MESHCCL_API static UniqueId at(const std::string& root);
  std::array<char, 128> bytes{};
};

/// A key-value store that every rank can reach, such as PyTorch's. It is used only while joining,
/// from the joining thread, and its keys must be fresh for each job.
class MESHCCL_API Store {
 public:
  virtual ~Store() = default;
  virtual void set(const std::string& key, const std::string& value) = 0;
  /// Blocks until the key is set; throws on a timeout.
  virtual std::string get(const std::string& key) = 0;
};

enum class LogLevel { Error, Warn, Info, Debug };

/// Each field that is set overrides its environment variable.
struct Options {
  /// How long a call, or joining, waits for a rank that is alive but has not arrived.
  std::optional<std::chrono::milliseconds> timeout = {};
  /// Receives log lines in place of stderr, from any thread. It must not call meshccl.
  std::function<void(LogLevel, const std::string&)> log = {};
  /// Where ranks meet under Communicator::from_env, as HOST:PORT.
  std::optional<std::string> root = {};
};

}  // namespace meshccl
