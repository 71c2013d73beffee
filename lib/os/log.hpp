#pragma once

#include <cstdio>
#include <meshccl/join.hpp>

namespace meshccl::os {

/// One line per event, to the caller's sink or to stderr. A sink gets every level but Debug
/// whatever the setting, since it has a filter of its own. Any thread may call.
struct Log {
  LogLevel level = LogLevel::Warn;
  int rank = 0;
  std::function<void(LogLevel, const std::string&)> sink = {};

  void operator()(LogLevel severity, const std::string& line) const {
    if (sink) {
      if (severity <= level || severity != LogLevel::Debug) sink(severity, line);
    } else if (severity <= level) {
      constexpr const char* kNames[] = {"error", "warning", "info", "debug"};
      std::fprintf(stderr, "meshccl %s: rank %d: %s\n", kNames[static_cast<int>(severity)], rank,
                   line.c_str());
    }
  }
};

}  // namespace meshccl::os
