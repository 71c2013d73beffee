// The wiring of a running job, and how a later Survey changes it. There is no I/O here, and every
// rank gets the same answers.
//
// The wiring only grows. A cable that was pulled or moved stays in it, with its links down, so that
// ids keep their meaning. Ports are known by their hosts and names, since each Survey numbers them
// afresh.
#pragma once

#include <map>

#include "lib/discovery/wiring.hpp"

namespace meshccl::discovery {

class KnownWiring {
 public:
  /// If `is_fixed`, the user has given the cables and their speeds, and they never change.
  KnownWiring(const Survey& survey, const Wiring& wiring, control::TransportKind transport,
              bool is_fixed);

  void fix() { is_fixed_ = true; }
  const Topology& topology() const { return topology_; }
  /// This wiring, with the survey's ports behind the cables that are in place, and kNoPort behind
  /// the others.
  Wiring locate(const Survey& survey) const;
  /// Gives the earlier readings to the unchanged ports of a survey that has not measured them.
  void recall_readings(Survey& survey) const;
  /// Keeps RDMA for the unchanged cables that had it. A trial can fail only because the job's own
  /// links hold the device's queues.
  void recall_rdma(Survey& survey) const;
  /// Whether the survey, with its readings recalled, shows a port or a cable that needs measuring.
  bool has_news(const Survey& survey) const;
  /// Takes in the survey's new cables, speeds and readings. Returns the cables that it has added
  /// or changed.
  std::vector<int> merge(const Survey& survey);

 private:
  struct Reading {
    Port port;
    int mtu_limit = 0;
    int failed_trials = 0;  ///< Of RDMA. A device that has just appeared gets a second chance.
  };

  /// Null if the port is new, has changed since it was measured, or is due another trial.
  const Reading* reading_of(const Survey& survey, PortId port) const;
  void remember(const Survey& survey);

  Topology topology_;
  std::vector<bool> routed_;  ///< By cable.
  control::TransportKind transport_;
  bool is_fixed_;
  std::map<std::pair<int, std::string>, Reading> readings_;  ///< By host and port.
};

}  // namespace meshccl::discovery
