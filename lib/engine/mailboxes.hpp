// Matches the sends and receives between this rank and the members of one group.
//
// A small send travels whole, and waits at the receiver for its receive. A large one is offered
// first, and moves once it is accepted. Messages and offers share one channel, so they match
// receives in the order sent.
#pragma once

#include <list>

#include "lib/engine/outstanding.hpp"
#include "lib/engine/piece_sender.hpp"

namespace meshccl::engine {

/// A frame that fits no call throws an Error, after which only stop() is of use.
class Mailboxes {
 public:
  Mailboxes(Members& members, Outstanding& outstanding, Activity& activity)
      : members_(members), outstanding_(outstanding), activity_(activity), room_(members.size()) {}

  void submit(Operation& operation);
  /// Starts a call that BufferOrder no longer holds back, and those that queued behind it.
  void resume(const Operation& operation);
  /// Moves the accepted sends on. It has Activity::schedule ask for this.
  void advance(PlanCache& plans);
  /// Starts the sends that waited for proof that the member has made this group.
  void note_has_group(int member);
  /// Gives the members with which pieces have moved since the last call.
  MemberSet take_flowing() { return std::exchange(flowing_, {}); }
  /// Drops every call. Outstanding still holds them.
  void stop();

  /// Gives a member whose send with this tag is here and unmatched, or else -1.
  int probe(std::uint32_t tag) const;
  std::byte* place(const FrameHeader& header, int member);
  /// Takes a Message, Offer, Accept, Piece or Consumed frame.
  void deliver(const FrameHeader& header, int member, const std::byte* payload);

 private:
  /// A tag and a member. A multimap keeps equal keys in order, so it is a queue for each.
  using Address = std::pair<std::uint32_t, int>;
  /// A member, and the number that the sender gave its offer.
  using OfferId = std::pair<int, std::uint64_t>;

  struct AcceptedReceive {
    Operation* operation;
    Pieces pieces;
    std::size_t arrived = 0;
  };

  /// What this rank and one member hold of each other's unmatched sends.
  struct Room {
    std::size_t used = 0;  ///< This rank has sent this much that the member has not reported taken.
    std::size_t freed = 0;  ///< This rank has taken this much, and has not reported it.
    int offers = 0;  ///< It counts the offers sent before the member was known to have the group.
    bool has_group = false;
  };

  void start(Operation& operation);
  void start_send(Operation& send);
  void match(Operation& receive, const FrameHeader& header, const std::byte* payload);
  void take_accept(const Accept& accept, int member);
  void take_piece(const FrameHeader& header, int member, const std::byte* payload);
  std::size_t capacity() const;
  template <class Fields>
  void post(int member, const Fields& fields, std::span<const std::byte> payload = {});

  Members& members_;
  Outstanding& outstanding_;
  Activity& activity_;
  std::vector<Room> room_;

  std::multimap<std::pair<Collective, Address>, Operation*> held_;  ///< These have not started.
  std::multimap<Address, EarlyFrame> unmatched_sends_;
  std::multimap<Address, Operation*> unmatched_receives_;
  std::uint64_t next_offer_ = 0;
  std::map<OfferId, Operation*> offered_;
  std::multimap<int, Operation*> deferred_;  ///< By member, the sends that await note_has_group.
  std::map<int, std::list<PieceSender>> sending_;  ///< By member.
  MemberSet flowing_;
  std::map<OfferId, AcceptedReceive> receiving_;
};

}  // namespace meshccl::engine
