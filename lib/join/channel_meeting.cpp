#include "lib/join/channel_meeting.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace meshccl::join {

// The longest round is a host's turn at measuring, which takes seconds.
constexpr std::chrono::seconds kLongestRound{60};
constexpr std::chrono::milliseconds kRollCallInterval{100};

bool ChannelMeeting::is_present(int rank) const {
  return std::binary_search(members_.begin(), members_.end(), rank);
}

void ChannelMeeting::send(const Letter& letter) {
  const std::span<const Rank> members(members_);
  mail_.send(is_chair() ? members.subspan(1) : members.first(1), control::encode(letter));
}

void ChannelMeeting::collect() {
  for (const runtime::Mail::Letter& mail : mail_.take()) {
    auto letter = control::decode<Letter>(mail.text);
    letter.from = mail.from;
    if (letter.kind != Letter::Kind::Ask) {
      inbox_.push_back(std::move(letter));
    } else if (letter.meeting >= meeting_) {
      asked_ = true;  // Otherwise the call to the latest meeting was still on its way to that rank.
    }
  }
}

void ChannelMeeting::ask() {
  const Rank chair = mail_.present().front();
  if (chair == rank_) {
    asked_ = true;
  } else {
    mail_.send({&chair, 1}, control::encode(Letter{Letter::Kind::Ask, meeting_}));
  }
}

bool ChannelMeeting::begin() {
  collect();
  for (; !inbox_.empty(); inbox_.pop_front()) {
    Letter& call = inbox_.front();
    if (call.kind != Letter::Kind::Call) continue;
    if (call.from == mail_.present().front()) {
      meeting_ = call.meeting;
      members_ = std::move(call.members);
      inbox_.pop_front();
      control::Decoder::require(is_present(rank_) && members_.front() >= 0);
      return true;
    }
    meeting_ = std::max(meeting_, call.meeting);
    const Letter refusal{Letter::Kind::GiveUp, call.meeting, {"it knows of a lower rank"}};
    mail_.send({&call.from, 1}, control::encode(refusal));
  }
  if (!std::exchange(asked_, false)) return false;
  members_ = mail_.present();
  if (!is_chair()) return false;
  send({Letter::Kind::Call, ++meeting_, {}, members_});
  return true;
}

void ChannelMeeting::watch(os::Waiter& waiter) const {
  waiter.watch(mail_.descriptor());
  waiter.watch(waker_.descriptor());
}

void ChannelMeeting::give_up(const std::string& cause) {
  send({Letter::Kind::GiveUp, meeting_, {cause}});
}

void ChannelMeeting::stop() {
  stopped_ = true;
  waker_.wake();
}

std::vector<std::string> ChannelMeeting::swap_parts(const std::string& mine,
                                                    control::Chore* chore) {
  if (!is_chair()) {
    send({Letter::Kind::Part, meeting_, {mine}});
    Letter all = await({members_.data(), 1}, chore);
    control::Decoder::require(std::cmp_equal(all.texts.size(), size_));
    return std::move(all.texts);
  }
  Letter all{Letter::Kind::Parts, meeting_, std::vector<std::string>(size_)};
  all.texts[rank_] = mine;
  for (std::vector<Rank> awaited(members_.begin() + 1, members_.end()); !awaited.empty();) {
    Letter part = await(awaited, chore);
    all.texts[part.from] = std::move(part.texts.front());
    std::erase(awaited, part.from);
  }
  send(all);
  return std::move(all.texts);
}

ChannelMeeting::Letter ChannelMeeting::await(std::span<const Rank> senders, control::Chore* chore) {
  const auto end_if = [](bool condition, Rank rank, std::string_view cause) {
    if (condition) throw Error(ErrorCode::Remote, fmt::format("rank {} {}", rank, cause));
  };
  const os::Deadline deadline = os::deadline_in(kLongestRound);
  for (os::Deadline roll_call = os::deadline_in(kRollCallInterval);;) {
    end_if(stopped_, rank_, "is leaving");
    if (chore != nullptr) chore->serve();
    for (collect(); !inbox_.empty();) {
      end_if(inbox_.front().kind == Letter::Kind::Call, inbox_.front().from, "has begun again");
      Letter letter = std::move(inbox_.front());
      inbox_.pop_front();
      const bool belongs = is_chair() ? is_present(letter.from) : letter.from == members_.front();
      if (letter.meeting != meeting_ || !belongs) continue;
      control::Decoder::require(!letter.texts.empty());
      if (letter.kind != Letter::Kind::GiveUp) return letter;
      end_if(true, letter.from, "gave up: " + letter.texts.front());
    }
    if (os::has_passed(roll_call)) {
      const std::vector<Rank> present = mail_.present();
      for (const Rank rank : senders) {
        end_if(!std::binary_search(present.begin(), present.end(), rank), rank, "is gone");
      }
      end_if(os::has_passed(deadline), senders.front(), "does not answer");
      roll_call = os::deadline_in(kRollCallInterval);
    }
    os::Waiter waiter;
    watch(waiter);
    if (chore != nullptr) chore->watch(waiter);
    waiter.until(roll_call);
    waiter.wait();
  }
}

}  // namespace meshccl::join
