// The suite that every transport must pass. An executable links `transport_conformance` and defines
// link_makers(); the cases, tagged [conformance], then run once for each maker.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "lib/transport/link.hpp"

namespace meshccl::testing {

/// The two ends of a connected link, both driven by the test's one thread.
struct LinkPair {
  std::shared_ptr<void> keep;  ///< Whatever must outlive the links.
  std::unique_ptr<transport::Link> a, b;
  /// If set, the suite registers the memory of some cases with it, for both ends.
  std::function<std::shared_ptr<void>(void*, std::size_t)> register_memory = {};
};

struct LinkMaker {
  std::string name;
  std::function<LinkPair()> make;
  bool sleeps = true;        ///< Its descriptors wake a sleeper.
  bool sees_closing = true;  ///< One end fails when the other is gone, at least if it sends.
  bool slow = false;         ///< An emulated device: move less data.
};

std::vector<LinkMaker> link_makers();

}  // namespace meshccl::testing
