// Sends and receives between two members of a group.
//
// A small send travels whole, and waits at the receiver for its receive. A large one is offered
// first, and once accepted goes in pieces over every route between the two. Messages and offers
// share one channel, so they match receives in the order sent.
#pragma once

#include <deque>

#include "lib/engine/operation.hpp"

namespace meshccl::engine {

/// A frame that came before the call that it belongs to.
struct EarlyFrame {
  transport::FrameHeader header;
  channel::PayloadPool::Copy payload;
};

struct Stripe {
  channel::Channel* channel;
  Speed speed;
};

class Transfer;

/// What a group keeps for its transfers with one member.
struct Mailbox {
  std::deque<EarlyFrame> unmatched;  ///< Messages and offers.
  std::vector<Transfer*> posted;     ///< Receives that nothing has matched yet.
  std::vector<Transfer*> moving;     ///< Offered sends, and receives that have accepted.
  std::uint32_t next_offer = 0;
  std::size_t lent = 0;      ///< The weight of our messages that the member has not consumed.
  std::size_t consumed = 0;  ///< The weight of its messages that we have, and have not told it of.

  bool holds(std::uint32_t tag) const;
};

class Transfer final : public Operation {
 public:
  /// Larger sends are offered.
  static constexpr std::size_t kMaxMessageBytes = 64 << 10;

  using Operation::Operation;

  /// Handles a Message, Offer, Accept, Piece or Consumed frame.
  static void deliver(Group& group, int member, const transport::FrameHeader& header,
                      const std::byte* payload);
  static std::byte* place(Group& group, int member, const transport::FrameHeader& header);

  void start();
  void advance() override;
  MemberSet awaited() const override;
  std::string describe() const override;
  void clear() override;
  void on_returned(std::uint32_t piece) override;

  std::vector<Stripe> stripes;  ///< For a send; if empty, it takes the shortest path.

 private:
  static Transfer* find(Mailbox& mailbox, Collective side, std::uint32_t offer);

  void start_send();
  void match(const transport::FrameHeader& header, const std::byte* payload);
  void divide(std::size_t bytes);
  std::size_t bytes_in(std::uint32_t piece) const;
  std::byte* home_of(const transport::FrameHeader& piece) const;
  void receive_piece(const transport::FrameHeader& header, const std::byte* payload);
  Mailbox& mailbox() const;

  std::uint32_t offer_ = 0;
  bool accepted_ = false;
  std::size_t bytes_ = 0, piece_bytes_ = 0;
  std::uint32_t pieces_ = 0, sent_ = 0, arrived_ = 0;
  std::vector<std::uint32_t> loads_;  ///< Pieces given to each stripe.
};

}  // namespace meshccl::engine
