// One thread watches the words of all sleeping kernels. Many ranks of many lanes share a few
// cores in a test, and would use them up if each lane woke to look for itself.
#include "tests/fake_cuda/driver/polling.hpp"

#include <algorithm>

#include "tests/fake_cuda/driver/model.hpp"

namespace fake_cuda {
namespace {

using namespace std::chrono_literals;

constexpr int kYields = 4;
/// A sleeper looks for itself this often, and so learns that its context has failed.
constexpr auto kLongestSleep = 50ms;

struct Sleeper {
  const unsigned long long* at;
  unsigned long long value;
  std::condition_variable woken;

  bool has_news() const { return __atomic_load_n(at, __ATOMIC_RELAXED) != value; }
};

class Watcher {
 public:
  Watcher() {
    std::thread([this] { watch(); }).detach();
  }

  void sleep(Sleeper& sleeper) {
    std::unique_lock lock(lock_);
    sleepers_.push_back(&sleeper);
    last_arrival_ = Clock::now();
    arrived_.notify_one();
    sleeper.woken.wait_for(lock, kLongestSleep);
    std::erase(sleepers_, &sleeper);
  }

 private:
  void watch() {
    std::unique_lock lock(lock_);
    for (;;) {
      arrived_.wait(lock, [&] { return !sleepers_.empty(); });
      for (Sleeper* sleeper : sleepers_) {
        if (sleeper->has_news()) sleeper->woken.notify_one();
      }
      arrived_.wait_for(
          lock, std::clamp<Clock::duration>((Clock::now() - last_arrival_) / 4, 20us, 500us));
    }
  }

  std::mutex lock_;
  std::condition_variable arrived_;
  std::vector<Sleeper*> sleepers_;
  Clock::time_point last_arrival_;
};

struct LastPoll {
  const unsigned long long* at;
  unsigned long long value;
  int in_a_row;
};
thread_local LastPoll last_poll{};

}  // namespace

void note_poll(const unsigned long long* at, unsigned long long value) {
  const LastPoll before = last_poll;
  last_poll = {at, value, std::min(before.in_a_row + 1, kYields)};
  if (before.in_a_row == 0 || (before.at == at && before.value != value)) return;
  if (before.in_a_row < kYields) {
    std::this_thread::yield();
  } else if (before.at != at) {
    // The loop reads several words, and any of them may end it.
    std::this_thread::sleep_for(100us);
  } else {
    Sleeper sleeper{at, value};
    immortal<Watcher>().sleep(sleeper);
  }
}

void note_progress() { last_poll.in_a_row = 0; }

}  // namespace fake_cuda
