// The engine's side of a communicator: an id, its members, and its calls in order.
// The methods are spread over group*.cpp, one file per concern.
#pragma once

#include <map>
#include <optional>

#include "lib/engine/collective.hpp"
#include "lib/engine/exchange.hpp"
#include "lib/engine/plan_cache.hpp"
#include "lib/engine/transfer.hpp"

namespace meshccl::engine {

class Group {
 public:
  Group(Engine& engine, std::uint64_t id, std::vector<Rank> members, channel::Millis timeout);

  std::uint64_t id() const { return id_; }
  int rank() const { return self_; }
  int size() const { return static_cast<int>(members_.size()); }
  const std::vector<Rank>& members() const { return members_; }
  std::uint64_t calls() const { return calls_; }
  bool is_idle() const { return first_ == nullptr && exchanger_ == nullptr; }
  const std::shared_ptr<const Error>& error() const { return error_; }

  // Calls (group.cpp).

  /// The plans for this rank's next call of that kind; null while the members agree on new ones.
  const std::shared_ptr<PlanCache>& plans(const Arguments& arguments);
  /// Null, with nothing started, if plans() is null or lacks this call. Throws the group's error.
  Operation* submit(const Call& call, const Arguments& arguments);
  void finish(Operation& operation);
  /// A member whose send with this tag is here and unmatched; else -1.
  int probe(std::uint32_t tag) const;
  /// The id of a group made from this one. Each use of a key gives a new id.
  std::uint64_t child_id(std::uint64_t key);

  // The short path (group_exchange.cpp).

  /// Makes the call as an Exchange with no operation, if it can be one. No other call may then be
  /// made until leave_exchange(), so the engine's lock must be held throughout.
  bool begin_exchange(const Arguments& arguments);
  bool is_exchanging() const { return exchange_.is_open() && !error_; }
  /// Null if the call is done, or else the operation that carries it on. Throws the group's error.
  Operation* leave_exchange();

  // Frames (group.cpp).

  std::byte* place(const transport::FrameHeader& header);
  void deliver(const transport::FrameHeader& header, const std::byte* payload);
  transport::FrameHeader header(FrameKind kind) const {
    transport::FrameHeader header = make_header(kind);
    header.stream = id_;
    return header;
  }
  /// In order, over the shortest path; to this rank itself, at once.
  void send(int member, transport::FrameHeader& header, const std::byte* payload = nullptr);
  EarlyFrame keep(const transport::FrameHeader& header, const std::byte* payload);
  Mailbox& mailbox(int member);
  /// A frame of that call is going to the member, which shows how far this rank has come.
  void note_told(int member, std::uint64_t call) {
    progress_[member].told = std::max(progress_[member].told, call + 1);
  }
  MemberSet members_without_credit(const CollectiveOperation& operation) const;

  // Errors and stalls (group_faults.cpp).

  /// Ends every call, now and later, here and on the other members.
  /// `dead` is the member whose death is the cause, if any.
  void fail(ErrorCode code, const std::string& message, int dead = -1);
  /// By this rank's own verdict, or that of the member whose error ended the group.
  bool is_dead(int member) const;
  void fail_on_frame(int member);
  void on_death(Rank rank, const std::string& cause);
  void tick(channel::Millis elapsed);
  /// Before the group is destroyed.
  void close();

  channel::Millis timeout;  ///< For later calls; 0 for none.

 private:
  /// An eager call may be this many calls ahead of its receivers, which bounds what they must keep.
  /// The window counts whole calls: with bytes, a later call could spend what an earlier one needs.
  static constexpr std::uint64_t kEagerWindow = 16;

  /// How far a member and this rank know each other to have come, as counts of calls.
  struct Progress {
    std::uint64_t reached = 0, told = 0;
    channel::Channel* channel = nullptr;
    std::unique_ptr<Mailbox> mailbox;
  };

  struct PastCall {
    std::uint64_t number = ~std::uint64_t{0};
    Signature signature;
  };

  /// An agreement on new plans that is under way.
  struct Replanning {
    std::vector<LinkId> down;
    int answers = 0;  ///< This and the rest are the leader's.
    std::uint64_t from_call = 0;
    bool accepted = true;
  };

  // group.cpp
  void count_call(const Signature& signature) {
    history_[calls_ % history_.size()] = {calls_, signature};
    ++calls_;
  }
  bool has_credit(int member, std::uint64_t call) const {
    return call < progress_[member].reached + kEagerWindow;
  }
  /// The engine has been told of it.
  void enlist(Operation& operation);
  void admit();
  bool admit(CollectiveOperation& operation);
  bool is_blocked(const Operation& operation) const;
  void mark_started(Operation& operation);
  void retire(Operation& operation);
  void deliver_to_call(const transport::FrameHeader& header, int member, const std::byte* payload);
  CollectiveOperation* find_call(std::uint64_t number) const;
  std::uint64_t call_number(const transport::FrameHeader& header) const {
    return calls_ +
           static_cast<std::int32_t>(header.operation - static_cast<std::uint32_t>(calls_));
  }

  // group_exchange.cpp
  const std::shared_ptr<const Recipe>* exchange_recipe(const Arguments& arguments);
  void open_exchange(const std::shared_ptr<const Recipe>& recipe, const Arguments& arguments);
  Operation& submit_exchange(const std::shared_ptr<const Recipe>& recipe,
                             const Arguments& arguments);
  void end_exchanger();
  void hand_over(CollectiveOperation& operation);
  void deliver_early(const transport::FrameHeader& header, int member, const std::byte* payload);
  void finish_exchange();

  // group_faults.cpp
  void end(ErrorCode code, const std::string& message);
  bool check_signature(const transport::FrameHeader& header, int member);
  void take_failure(const transport::FrameHeader& header, const std::byte* payload);
  void answer_query(const transport::FrameHeader& header, int member);
  void take_answer(const transport::FrameHeader& header, int member);
  void check_stall(Operation& operation, channel::Millis elapsed);
  void time_out(const Operation& operation);
  std::string name_member(int member) const;

  // group_replanning.cpp
  void propose_plans(channel::Millis elapsed);
  void deliver_replanning(const transport::FrameHeader& header, int member,
                          const std::byte* payload);
  void decide_plans();
  std::shared_ptr<PlanCache> make_plans(std::vector<LinkId> down) const;

  Engine& engine_;
  const std::uint64_t id_;
  const std::vector<Rank> members_;
  std::vector<int> member_of_;  ///< By rank of the job; -1 for a stranger.
  int self_ = 0;
  std::vector<Progress> progress_;
  std::shared_ptr<const Error> error_;
  MemberSet reported_dead_;
  std::map<std::uint64_t, std::uint64_t> children_;

  Operation* first_ = nullptr;
  Operation* last_ = nullptr;
  int waiting_ = 0;  ///< Operations not yet started.
  std::vector<CollectiveOperation*> running_;
  std::uint64_t calls_ = 0, started_calls_ = 0;
  std::vector<EarlyFrame> early_;
  Exchange exchange_;
  /// The caller's handle on an open exchange. It is in no list until it is handed the call.
  CollectiveOperation* exchanger_ = nullptr;
  std::array<PastCall, 64> history_;

  /// Each with the first call that it serves. The last is the newest.
  std::vector<std::pair<std::uint64_t, std::shared_ptr<PlanCache>>> plans_;
  std::optional<Replanning> replanning_;
  channel::Millis until_proposal_{0};
};

}  // namespace meshccl::engine
