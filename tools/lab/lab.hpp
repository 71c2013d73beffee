// A lab, as a process inside it sees it.
#pragma once

#include <string>
#include <vector>

#include "tools/lab/layout.hpp"
#include "tools/launch/process.hpp"

namespace meshccl::lab {

struct BuildOptions {
  bool limited = true;  ///< Cables, caps and buses keep to their speeds.
  bool routes = false;  ///< Hosts forward, and each has a /32 with routes to it.
};

class Lab {
 public:
  /// Makes the hosts, switches and cables. The caller is the first process of a new lab.
  static Lab build(Layout layout, const BuildOptions& options);
  /// The lab that this process is in.
  static Lab current();

  const Layout& layout() const { return layout_; }

  /// `command` as it would run on a host, with that host's variables.
  launch::Process on_host(int host, std::vector<std::string> command) const;

  /// Openly, one end goes down and the other loses carrier. Silently, both ends stay up and drop
  /// all that arrives.
  void pull(const std::vector<Plug>& plugs, bool silently) const;
  /// Undoes either kind of pull.
  void plug_in(const std::vector<Plug>& plugs) const;

  static void record_rank(Rank rank, pid_t process);
  static void signal_rank(const std::string& rank, int signal);

 private:
  explicit Lab(Layout layout) : layout_(std::move(layout)) {}
  void run_batch(const char* tool, int node, const std::string& batch) const;
  void configure_host(int host, const BuildOptions& options) const;
  void wait_for_carrier() const;

  Layout layout_;
};

}  // namespace meshccl::lab
