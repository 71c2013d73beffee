// A record of one rank's calls and events, in the Trace Event format that Perfetto opens.
#pragma once

#include <cstdio>
#include <map>
#include <mutex>

#include "lib/engine/operation.hpp"

namespace meshccl::runtime {

/// Any thread may call.
class Trace {
 public:
  /// Writes `folder`/rank-N.json, making the folder if need be. Throws if it cannot.
  Trace(const std::string& folder, int rank);
  ~Trace();

  static void begin(engine::Operation& operation);
  void end(const engine::Operation& operation);
  void event(const std::string& text);

 private:
  void write(const std::string& name, const std::string& fields, std::uint64_t at_ns,
             std::size_t track);

  std::mutex mutex_;
  std::FILE* file_;
  int rank_;
  /// The tracks, by when each is free. Spans on one track must not overlap, and calls in flight do.
  std::multimap<std::uint64_t, std::size_t> tracks_;
};

}  // namespace meshccl::runtime
