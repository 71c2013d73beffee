// Ranks that swap values in rounds: through the root while they join, and later over their links.
#pragma once

#include "lib/control/codec.hpp"
#include "lib/control/secret.hpp"
#include "lib/os/socket.hpp"

namespace meshccl::control {

/// Work that must go on while a rank waits for the others.
class Chore {
 public:
  virtual void watch(os::Waiter& waiter) const = 0;
  virtual void serve() = 0;

 protected:
  ~Chore() = default;
};

/// Every call is collective, and throws if any rank has failed. One thread calls.
class Gathering {
 public:
  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Known to the ranks of this job, and different for every job.
  virtual const Secret& job_key() const = 0;
  /// A rank that died or left beforehand takes no part.
  virtual bool is_present(int /*rank*/) const { return true; }

  /// Everyone's value, by rank; `T{}` for a rank that is not present.
  template <class T>
  std::vector<T> gather(const T& mine, Chore* chore = nullptr) {
    std::vector<T> all;
    for (const std::string& part : swap_parts(encode(mine), chore)) {
      all.push_back(is_present(static_cast<int>(all.size())) ? decode<T>(part) : T{});
    }
    return all;
  }
  void barrier(Chore* chore = nullptr) { swap_parts({}, chore); }

 protected:
  ~Gathering() = default;
  virtual std::vector<std::string> swap_parts(const std::string& mine, Chore* chore) = 0;
};

}  // namespace meshccl::control
