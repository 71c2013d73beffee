#include "lib/join/channel_meeting.hpp"

#include <future>
#include <mutex>

#include "tests/support/catch.hpp"

namespace meshccl::join {
namespace {

class MemoryPost {
 public:
  static constexpr int kRanks = 3;

  MemoryPost() {
    for (Rank rank = 0; rank < kRanks; ++rank) {
      meetings.emplace_back(boxes_.emplace_back(*this, rank), rank, kRanks, control::Secret{});
    }
  }
  void remove(Rank rank) {
    const std::lock_guard lock(mutex_);
    std::erase(present_, rank);
  }
  /// Has every rank that is present wait for a meeting and do `work`. Returns what each returned or
  /// threw, joined by semicolons.
  std::string meet(const std::function<std::string(ChannelMeeting&)>& work) {
    std::vector<std::future<std::string>> results;
    for (const Rank rank : boxes_[0].present()) {
      results.push_back(std::async(std::launch::async, [&, rank]() -> std::string {
        ChannelMeeting& meeting = meetings[rank];
        while (!meeting.begin()) {
          os::Waiter waiter;
          meeting.watch(waiter);
          waiter.wait();
        }
        try {
          return work(meeting);
        } catch (const Error& error) {
          meeting.give_up(error.what());
          return error.what();
        }
      }));
    }
    std::string all;
    for (auto& result : results) all += result.get() + ";";
    return all;
  }

  std::deque<ChannelMeeting> meetings;

 private:
  struct Box final : runtime::Mail {
    Box(MemoryPost& owner, Rank own_rank) : post(owner), rank(own_rank) {}
    void send(std::span<const Rank> ranks, std::string_view text) override {
      const std::lock_guard lock(post.mutex_);
      for (const Rank to : ranks) {
        post.boxes_[to].letters.push_back({rank, std::string(text)});
        post.boxes_[to].waker.wake();
      }
    }
    std::vector<Rank> present() override {
      const std::lock_guard lock(post.mutex_);
      return post.present_;
    }
    int descriptor() const override { return waker.descriptor(); }
    std::vector<Letter> take() override {
      const std::lock_guard lock(post.mutex_);
      waker.clear();
      return std::exchange(letters, {});
    }

    MemoryPost& post;
    Rank rank;
    os::Waker waker;
    std::vector<Letter> letters;
  };

  std::mutex mutex_;
  std::vector<Rank> present_ = {0, 1, 2};
  std::deque<Box> boxes_;
};

std::string swap_numbers(ChannelMeeting& meeting) {
  std::string text;
  for (const int round : {1, 4}) {
    for (const int value : meeting.gather(meeting.rank() + round)) text += std::to_string(value);
  }
  return text;
}

}  // namespace

TEST_CASE("ranks that ask at once get one meeting") {
  MemoryPost post;
  post.meetings[1].ask();
  post.meetings[2].ask();
  CHECK(post.meet(swap_numbers) == "123456;123456;123456;");
  CHECK_FALSE(post.meetings[0].begin());
}

TEST_CASE("a rank that vanishes ends the meeting for all, and the next goes on without it") {
  MemoryPost post;
  const Rank victim = GENERATE(0, 2);
  post.meetings[1].ask();
  const std::string outcome = post.meet([&](ChannelMeeting& meeting) {
    meeting.barrier();
    if (meeting.rank() != victim) return swap_numbers(meeting);
    post.remove(victim);
    return std::string();
  });
  CHECK(outcome == (victim == 0 ? ";rank 0 is gone;rank 0 is gone;"
                                : "rank 2 is gone;rank 0 gave up: rank 2 is gone;;"));
  post.meetings[1].ask();
  CHECK(post.meet(swap_numbers) == (victim == 0 ? "023056;023056;" : "120450;120450;"));
}

TEST_CASE("a rank that is stopped leaves its meeting, and tells the others") {
  MemoryPost post;
  post.meetings[0].ask();
  const std::string outcome = post.meet([](ChannelMeeting& meeting) {
    if (meeting.rank() == 1) meeting.stop();
    return swap_numbers(meeting);
  });
  CHECK_THAT(outcome, has_text("rank 0 gave up: rank 1 gave up: rank 1 is leaving"));
}

}  // namespace meshccl::join
