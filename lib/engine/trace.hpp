// A record of one rank's calls and events, in the Trace Event format that Perfetto opens.
#pragma once

#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace meshccl::engine {

/// Any thread may call.
class Trace {
 public:
  /// Writes `folder`/rank-N.json, making the folder if need be. Throws if it cannot.
  Trace(const std::string& folder, int rank);
  ~Trace();

  /// Wall-clock time, so that the files of several hosts line up.
  static std::uint64_t now_ns();
  void span(const std::string& name, const std::string& detail, std::uint64_t began_ns);
  void event(const std::string& text);

 private:
  void write(const std::string& name, const std::string& fields, std::uint64_t at_ns,
             std::size_t track);

  std::mutex mutex_;
  std::FILE* file_;
  int rank_;
  /// When each track is free. Spans on one track must not overlap, and calls in flight do.
  std::vector<std::uint64_t> tracks_;
};

}  // namespace meshccl::engine
