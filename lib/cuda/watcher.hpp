// One thread for the whole process, which looks after the servers that sleep or are stuck. With a
// thread of its own for that, each idle communicator would add to the load.
#pragma once

#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

namespace meshccl::cuda {

class Watched {
 public:
  /// Called about every millisecond for as long as it returns true.
  virtual bool look() = 0;
  /// Called ten times a second.
  virtual void look_closely() = 0;

 protected:
  ~Watched() = default;
};

/// Any thread may call. Its own thread runs while there is something to watch.
class Watcher {
 public:
  static Watcher& instance();

  void add(Watched& watched);
  void remove(Watched& watched);
  /// Has it call look() now.
  void wake();

 private:
  void run();

  std::mutex lifetime_mutex_;  ///< Held while the thread is started or joined.
  std::thread thread_;
  std::mutex mutex_;
  std::condition_variable woken_;
  std::vector<Watched*> watched_;
};

}  // namespace meshccl::cuda
