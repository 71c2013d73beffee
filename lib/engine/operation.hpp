// One call in flight.
#pragma once

#include <bitset>
#include <memory>
#include <meshccl/error.hpp>

#include "lib/channel/endpoint.hpp"
#include "lib/engine/arguments.hpp"

namespace meshccl::engine {

class Engine;
class Group;

/// See signature.hpp.
enum class FrameKind : std::uint8_t {
  Data = channel::kFirstChannelKind,
  Grant,
  Credit,
  Query,
  Answer,
  Failure,
  Prepare,
  Ready,
  Commit,
  Message,
  Offer,
  Accept,
  Piece,
  Consumed
};

inline FrameKind kind_of(const transport::FrameHeader& header) { return FrameKind{header.kind}; }
inline transport::FrameHeader make_header(FrameKind kind) { return {0, std::uint8_t(kind)}; }

using MemberSet = std::bitset<kMaxRanks>;

/// The engine owns it, and reuses it once the caller has released it.
class Operation : public channel::Lender {
 public:
  explicit Operation(Engine& engine) : engine_(engine) {}
  virtual ~Operation() = default;

  /// Does the work that an event has made possible. The engine calls it after schedule().
  virtual void advance() = 0;
  /// The members whose frames it is waiting for.
  virtual MemberSet awaited() const = 0;
  virtual std::string describe() const = 0;
  /// Gives back what it holds, once it is done or has failed.
  virtual void clear() = 0;

  Arguments arguments;
  Group* group = nullptr;  ///< Null once it is done.
  bool started = false;
  bool scheduled = false;
  bool bulk = false;
  std::shared_ptr<const Error> error;
  std::uint64_t received = 0;  ///< The elements that a receive took.
  std::uint64_t began_ns = 0;  ///< Set only while tracing.

  channel::Millis timeout{0};  ///< 0 for none.
  channel::Millis stalled{0};  ///< Since it last moved.
  channel::Millis next_query{0};
  MemberSet arrived;  ///< The members known to have made this call.

  Operation* earlier = nullptr;  ///< Its group's operations, in the order of the calls.
  Operation* later = nullptr;

  bool done() const { return group == nullptr; }
  void moved() { stalled = next_query = channel::Millis{0}; }

 protected:
  Engine& engine_;
};

}  // namespace meshccl::engine
