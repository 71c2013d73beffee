// The short path of a small allreduce: send to all, hear from all, fold once.
//
// An Operation's bookkeeping takes longer than a crossing of shared memory. An exchange has none,
// and so no timeout, no diagnosis and no place in a queue. It is handed to an Operation when a
// blocking caller must wait, or at the group's next tick or call if the caller has gone on.
#pragma once

#include "lib/engine/operation.hpp"
#include "lib/engine/recipe.hpp"
#include "lib/engine/signature.hpp"
#include "lib/reduce/reduce.hpp"

namespace meshccl::engine {

class Exchange {
 public:
  /// The recipe must be an exchange, and the arguments must last until it ends.
  void begin(const std::shared_ptr<const Recipe>& recipe, const Arguments& arguments,
             std::uint64_t call_number) {
    if (recipe_ != recipe) recipe_ = recipe;
    arguments_ = &arguments;
    number = call_number;
    signature = Signature::of(arguments, recipe->hash);
  }
  /// After the sends, which should not wait for it.
  void await(int self, int size) {
    inputs_.assign(size, nullptr);
    inputs_[self] = arguments_->input;
    heard_.reset();
    missing_ = size - 1;
  }
  void end() { arguments_ = nullptr; }
  bool is_open() const { return arguments_ != nullptr; }

  /// Whether the frame is that member's input. Any other is an Operation's to judge.
  bool expects(const transport::FrameHeader& header, int member) const {
    return is_open() && header.operation == static_cast<std::uint32_t>(number) &&
           kind_of(header) == FrameKind::Data && header.signature == signature.bits &&
           header.count == signature.count && header.length == arguments_->input_bytes &&
           !heard_[member];
  }
  bool lacks_one() const { return missing_ == 1; }
  /// The payload must last until fold(). True if it was the last.
  bool take(int member, const std::byte* payload) {
    heard_[member] = true;
    inputs_[member] = payload;
    return --missing_ == 0;
  }
  void fold() const {
    if (arguments_->count == 0) return;
    const ReduceOp op = arguments_->reduction.op;
    reduce::reduce(arguments_->output, inputs_, arguments_->count, arguments_->type, op,
                   op == ReduceOp::Avg ? static_cast<double>(inputs_.size()) : 1.0);
  }

  const std::shared_ptr<const Recipe>& recipe() const { return recipe_; }
  const Arguments& arguments() const { return *arguments_; }

  std::uint64_t number = 0;
  Signature signature;

 private:
  std::shared_ptr<const Recipe> recipe_;  ///< Kept for the next call, which is often the same.
  const Arguments* arguments_ = nullptr;
  std::vector<const void*> inputs_;  ///< By member.
  MemberSet heard_;
  int missing_ = 0;
};

}  // namespace meshccl::engine
