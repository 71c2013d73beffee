// The thread that has a running job look at its cables again when one may have been plugged in.
#pragma once

#include <set>
#include <thread>

#include "lib/join/plug_watch.hpp"
#include "lib/join/rewiring.hpp"

namespace meshccl::join {

/// Every rank of a job on several hosts has one.
class Resurvey {
 public:
  struct Start {
    Rewiring rewiring;
    UpdatableConnector* connector;   ///< The Context owns it.
    std::optional<PlugWatch> plugs;  ///< Only the lowest rank of a host has one.
  };

  Resurvey(Start start, runtime::Context& context);
  ~Resurvey();

 private:
  void step();
  void attend();
  /// Forgets the changed ports that need no further look, and sets the time for the others.
  void follow_up(const discovery::Survey& survey);

  Start start_;
  runtime::Context& context_;
  ChannelMeeting meeting_;
  std::set<std::string> changed_ports_;
  os::Deadline changed_at_{};
  os::Deadline ask_at_ = os::Deadline::max();
  int failures_ = 0;  ///< Of meetings in a row.
  std::thread thread_;
};

}  // namespace meshccl::join
