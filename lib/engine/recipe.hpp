// One rank's program for one size of call, with its channels and scratch worked out, so that a
// repeated call has nothing to look up.
#pragma once

#include <vector>

#include "algorithms/planner.hpp"
#include "lib/channel/endpoint.hpp"
#include "lib/engine/arguments.hpp"

namespace meshccl::engine {

struct Recipe {
  static constexpr std::size_t kNoBuffer = ~std::size_t{0};

  struct Target {
    channel::Channel* channel;
    int member;
    std::uint16_t step;
  };

  struct Action {
    Step::Kind kind;
    bool store;
    bool stage;  ///< A Load that must be copied aside when the call is in place.
    Chunk chunk;
    int member;                      ///< Receive: the sender.
    std::size_t buffer = kNoBuffer;  ///< Its offset in a tile's scratch. Every Load has one.
    std::vector<std::uint32_t> inputs, consumers;
    std::vector<Target> targets;
  };

  /// Where an action's block lies in the caller's buffers, in elements.
  struct Block {
    std::uint64_t count = 0, input = 0, output = 0;
  };

  Recipe(const Choice& choice, const Arguments& arguments, std::span<const Rank> members, int self,
         channel::Endpoint& mesh);

  /// The same as `blocks`, for a call whose blocks differ.
  void locate_blocks(const Call& call, int self, int size, std::vector<Block>& located) const;

  const std::vector<Target>& exchange_targets() const { return actions[loads[0]].targets; }

  std::vector<Action> actions;
  std::vector<Block> blocks;  ///< By action.
  std::vector<std::uint32_t> loads;
  std::vector<int> senders, receivers;  ///< The members that this rank hears from, and sends to.
  Tiling tiling;
  std::uint32_t units;
  std::uint64_t hash;
  bool rank_order;
  /// It is eager, sends the whole input to every other member, and folds all inputs in rank order.
  bool is_exchange = false;
  std::size_t scratch_bytes = 0;         ///< Per tile.
  std::size_t scaled_scratch_bytes = 0;  ///< The same, when every Load is scaled into its buffer.

 private:
  bool has_exchange_shape(int self, std::size_t members) const;
  void lay_out_scratch(const Program& program, std::uint64_t elements, std::size_t element_size);
};

}  // namespace meshccl::engine
