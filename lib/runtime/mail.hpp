// Letters between ranks, for a thread outside the runtime.
#pragma once

#include <span>
#include <string_view>

#include "topology/topology.hpp"

namespace meshccl::runtime {

/// A letter reaches any living rank once and in order, whatever cables are left. One thread calls.
class Mail {
 public:
  struct Letter {
    Rank from;
    std::string text;
  };

  /// Leaves out the ranks that are not present.
  virtual void send(std::span<const Rank> ranks, std::string_view text) = 0;
  /// The ranks, ascending, that have neither died nor left.
  virtual std::vector<Rank> present() = 0;
  /// It turns readable when take() has something.
  virtual int descriptor() const = 0;
  virtual std::vector<Letter> take() = 0;

 protected:
  ~Mail() = default;
};

}  // namespace meshccl::runtime
