// This rank's program for one kind and size of call, with its channels and scratch worked out, so
// that a repeated call has nothing to look up. algorithms/program.hpp explains blocks and chunks.
#pragma once

#include "algorithms/planner.hpp"
#include "lib/engine/members.hpp"
#include "lib/engine/operation.hpp"

namespace meshccl::engine {

struct ResolvedProgram {
  struct Target {
    channel::Channel* channel;
    int member;
    std::uint16_t step;
  };

  /// One Step of the program.
  struct Action {
    Step::Kind kind;
    bool store;
    bool stage;  ///< It is a Load that must be copied aside when the call is in place.
    Chunk chunk;
    int member;                  ///< The sender, for a Receive.
    int from_block, into_block;  ///< Whose block of the input, and of the output; -1 for all of it.
    std::vector<std::uint32_t> inputs, consumers;
    std::vector<Target> targets;
    std::size_t buffer = 0;                   ///< Its offset in a tile's scratch, if it needs any.
    double divisor = 1;                       ///< For the last step of an average.
    std::vector<std::uint16_t> weights = {};  ///< By input, if it is a step of a narrow average.
  };

  /// Where an action's block lies in the caller's buffers, in elements.
  struct Block {
    std::uint64_t count = 0, input = 0, output = 0;
  };

  ResolvedProgram(const Choice& choice, const Arguments& arguments, const Members& members);

  /// Gives what stands in for `blocks` in a call whose blocks differ in size.
  void locate_blocks(const Operation& operation, std::vector<Block>& located) const;

  std::vector<Action> actions;
  std::vector<Block> blocks;  ///< There is one for each action.
  std::vector<std::uint32_t> loads;
  std::vector<int> senders, receivers;  ///< The members that this rank hears from, and sends to.
  Tiling tiling;
  std::uint32_t units;
  Signature signature;
  std::size_t scratch_bytes = 0;  ///< What one tile needs.

  bool scales = false;  ///< Every input is multiplied into scratch before it is used.

  /// If the call is an exchange, this has a target for every other member. An exchange is an eager
  /// allreduce in which each member sends all its input to all, and reduces in the members' order.
  std::vector<Target> exchange;
};

}  // namespace meshccl::engine
