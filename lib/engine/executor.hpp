// Runs this rank's program over the tiles of one collective call. It is reused for later calls.
#pragma once

#include "lib/engine/activity.hpp"
#include "lib/engine/eager_window.hpp"
#include "lib/engine/posted_reductions.hpp"
#include "lib/engine/resolved_program.hpp"
#include "lib/engine/scratch.hpp"

namespace meshccl::engine {

class Executor final : public channel::Lender {
 public:
  Executor(Members& members, EagerWindow& eager_window, Activity& activity, ScratchPool& pool);

  /// Takes on a call, and gives it its signature. Nothing is sent until start().
  void prepare(Operation& operation, const std::shared_ptr<const ResolvedProgram>& program) {
    operation_ = &operation;
    if (program_ != program) program_ = program;
    base_ = opened_ = 0;
    tile_count_ = 1;
    operation.signature = program->signature;
    if (operation.layout && !operation.arguments.is_pairwise()) sign_layout(operation);
  }
  void start() {
    operation_->stage = Operation::Stage::Moving;
    operation_->note_moved();
    program_->exchange.empty() ? start_tiles() : start_exchange();
  }
  /// Passes on what workers have reduced, opens the tiles that fit the window, and grants them. It
  /// runs at the start, and from Engine::poll, since on_returned() must not call the Endpoint.
  void advance();
  bool is_complete() const { return base_ == tile_count_; }
  /// Gives back what the call holds. After a failure, the caller's memory is read no more.
  void stop() {
    if (lending_) stop_lending();
  }

  // The caller has compared the frame's signature with the call's.
  std::byte* place(const Data& data, std::uint32_t bytes, int member);
  /// Throws if the frame does not fit the call.
  void receive(const FrameHeader& header, int member, const std::byte* payload) {
    operation_->note_moved();
    if (!program_->exchange.empty()) return receive_in_exchange(header.length, member, payload);
    receive_in_tile(fields_of<Data>(header), header.length, member, payload);
  }
  void grant(int member, std::uint32_t tiles);

  Operation& operation() const { return *operation_; }
  const ResolvedProgram& program() const { return *program_; }
  bool is_bulk() const { return !program_->tiling.eager; }
  /// The members whose data or grants a started call waits for.
  MemberSet awaited() const;

 private:
  using Target = ResolvedProgram::Target;

  /// The result of one action in one tile.
  struct Value {
    const std::byte* data;
    std::uint64_t first;  ///< Its first element in the block.
    std::uint32_t bytes;
    std::uint32_t missing;  ///< Inputs or frames still to come; 0 once it has run, or if skipped.
  };

  /// One place in the window.
  struct Tile {
    std::uint32_t index;
    std::uint32_t pending;  ///< It counts actions still to run, and sends still to arrive.
    std::uint64_t priority;
    Value* values;
    std::byte* scratch;
  };

  /// A send that waits for its target's grant.
  struct HeldSend {
    std::uint32_t tile, action;
    const Target* target;
  };

  static void sign_layout(Operation& operation);
  void start_exchange();
  void keep_input(std::size_t bytes, int member, const std::byte* payload);
  void receive_in_exchange(std::uint32_t bytes, int member, const std::byte* payload);

  void start_tiles();
  void stop_lending();
  Tile& tile_at(std::uint32_t index) { return tiles_[window_ == 1 ? 0 : index % window_]; }
  void open(std::uint32_t index);
  void load(Tile& tile, std::uint32_t action);
  void combine(Tile& tile, std::uint32_t action);
  void reduce_bytes(const Tile& tile, std::uint32_t action, std::size_t from, std::size_t to) const;
  void pass_on(Tile& tile, std::uint32_t action);
  void transmit(const Tile& tile, std::uint32_t action, const Target& target);
  void count_done(Tile& tile);
  void on_returned(std::uint32_t tile) override;
  void send_grants();
  bool expects(const Data& data, std::uint32_t bytes, int member);
  void receive_in_tile(const Data& data, std::uint32_t bytes, int member, const std::byte* payload);
  std::byte* home_of(const Tile& tile, std::uint32_t action) const;
  Data data_for(const Target& target, std::uint32_t tile);

  Members& members_;
  EagerWindow& eager_window_;
  Activity& activity_;
  ScratchPool& pool_;

  Operation* operation_ = nullptr;
  std::shared_ptr<const ResolvedProgram>
      program_;                          ///< It is kept, as the next call is often alike.
  std::uint32_t base_ = 0, opened_ = 0;  ///< The window holds the tiles between these.
  std::uint32_t tile_count_ = 0, window_ = 0;
  Scratch eager_scratch_, bulk_scratch_;

  // An exchange needs only these.
  std::vector<const void*> inputs_;  ///< By member; null until that member's has arrived.
  int missing_inputs_ = 0;

  const ResolvedProgram::Block* blocks_ = nullptr;
  std::vector<ResolvedProgram::Block> own_blocks_;
  std::size_t element_size_ = 1;
  std::vector<Tile> tiles_;
  std::vector<Value> values_;
  bool lending_ = false;               ///< A large call has started and not been stopped.
  std::uint32_t granted_ = 0;          ///< The senders were last granted this many tiles.
  std::vector<std::uint32_t> grants_;  ///< Each member has granted this rank this many.
  std::vector<HeldSend> held_;
  /// While this is set, a value lies in a link's own buffer, so its reductions cannot be put off.
  bool borrows_payload_ = false;
  PostedReductions posted_;  ///< It is last, to wait for the workers before the rest is destroyed.
};

}  // namespace meshccl::engine
