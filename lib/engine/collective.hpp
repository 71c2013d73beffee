// Runs a recipe over the tiles of one collective call.
#pragma once

#include "lib/engine/operation.hpp"
#include "lib/engine/recipe.hpp"
#include "lib/engine/scratch.hpp"
#include "lib/engine/signature.hpp"

namespace meshccl::engine {

class CollectiveOperation final : public Operation {
 public:
  using Operation::Operation;

  /// `arguments` and `group` are set.
  void prepare(const Call& call, std::shared_ptr<const Recipe> recipe, std::uint64_t call_number);
  void start();

  // The group has compared the frame's signature. A frame that does not fit fails the group.
  std::byte* place(const transport::FrameHeader& header, int member);
  void receive(const transport::FrameHeader& header, int member, const std::byte* payload);
  void grant(int member, std::uint32_t tiles);

  void advance() override;
  MemberSet awaited() const override;
  std::string describe() const override;
  void clear() override;
  void on_returned(std::uint32_t tile) override;

  const Recipe& recipe() const { return *recipe_; }

  std::uint64_t number = 0;  ///< Its place among its group's collective calls.
  Signature signature;
  bool inputs_sent = false;  ///< By the Exchange that it carries on.

 private:
  /// One action in one tile.
  struct Value {
    const std::byte* data;
    std::uint64_t first;  ///< Its first element in the block.
    std::uint32_t bytes;
    std::uint32_t missing;  ///< Inputs or frames still to come; 0 once it has run, or if skipped.
  };

  struct Tile {
    std::uint32_t pending;  ///< Actions still to run, and sends still to arrive.
    std::uint64_t priority;
  };

  /// A value that waits for its target's grant.
  struct HeldSend {
    std::uint32_t tile;
    std::uint32_t action;
    const Recipe::Target* target;
  };

  /// A tile, with the place of its state in the window.
  struct TileView {
    std::uint32_t index;
    Tile& state;
    Value* values;
    std::byte* scratch;
  };

  TileView view(std::uint32_t tile);
  void open(const TileView& tile);
  void load(const TileView& tile, std::uint32_t action);
  void fold(const TileView& tile, std::uint32_t action);
  void pass_on(const TileView& tile, std::uint32_t action);
  void transmit(const TileView& tile, std::uint32_t action, const Recipe::Target& target);
  void send_grants();
  std::byte* home_of(const TileView& tile, std::uint32_t action) const;
  bool expects(const transport::FrameHeader& header, int member);
  transport::FrameHeader header_for(FrameKind kind) const;

  std::shared_ptr<const Recipe> recipe_;
  const Recipe::Block* blocks_ = nullptr;
  std::vector<Recipe::Block> own_blocks_;
  std::size_t element_size_ = 1;
  double factor_ = 1, divisor_ = 1;  ///< For each input, and for each result.
  bool scales_ = false;

  std::uint32_t tile_count_ = 0, window_ = 0;
  std::uint32_t base_ = 0, opened_ = 0;  ///< The tiles in the window.
  std::uint32_t granted_ = 0;            ///< What the senders were last told.
  std::vector<Tile> tiles_;
  std::vector<Value> values_;
  std::vector<std::uint32_t> grants_;  ///< By member.
  std::vector<HeldSend> held_;

  Scratch eager_scratch_, bulk_scratch_;
  std::byte* scratch_ = nullptr;
  std::size_t scratch_stride_ = 0;
};

}  // namespace meshccl::engine
