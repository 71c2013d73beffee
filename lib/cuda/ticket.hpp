// A ticket describes what one launch of the courier is for. The kernel's argument is its address,
// so a replay needs nothing from the thread that captured it.
#pragma once

#include <string>
#include <vector>

#include "lib/cuda/gpu.hpp"
#include "lib/engine/arguments.hpp"

namespace meshccl::cuda {

/// What ranks tell each other before they slice a call, so that slices which agree cannot hide
/// calls which do not. It also goes in front of every send.
struct Envelope {
  std::uint64_t count = 0;
  std::int32_t peer = 0;
  Collective collective = Collective::Barrier;
  DataType type = DataType::Uint8;
  ReduceOp op = ReduceOp::Sum;
  std::uint8_t variable = 0;

  bool operator==(const Envelope&) const = default;
  /// "allreduce of 8 float32, sum". Safe on bytes from the network.
  std::string describe() const;
};

/// The input or the output of a call.
struct Side : Reach {
  /// One for each rank, or just one. A small call has none.
  std::vector<engine::Extent> blocks = {};
};

/// One call of a ticket.
struct Step {
  engine::Arguments arguments;  ///< Its pointers are the caller's, and are never followed.
  Side input = {}, output = {};
  Word scalar = 0;
  CudaCall::Received* received = nullptr;
  /// A send to this rank and its receive are one step, which the kernel does alone.
  bool is_local = false;
  /// The steps that must be done before this one begins.
  std::vector<std::size_t> after = {};
  /// For a receive, the sends that read the same buffer.
  std::vector<std::size_t> readers = {};

  /// The number of blocks in the wider side, on the rank that has the most.
  std::size_t width(int ranks) const;
  /// Whether it travels as one host call. Every rank of the call comes to the same answer.
  bool is_whole(int ranks) const;
  Envelope envelope() const;
  /// The same call on host memory. `input_count` and `output_count` are of whole buffers.
  Call host_call(const std::byte* in, std::size_t input_count, std::byte* out,
                 std::size_t output_count) const;
};

struct Ticket {
  std::vector<Step> steps;
  /// The kernel of a small call makes its two copies unasked, and the host runs just `call`.
  bool is_small = false;
  unsigned lanes = 0;
  Copy first = {}, last = {};
  Call call = {};
  /// Empty unless it belongs to a graph.
  std::weak_ptr<void> graph = {};
};

/// Checks a communicator's calls and writes them down. It allocates nothing for a small call on a
/// ticket that has been used before.
class TicketWriter {
 public:
  TicketWriter(const Gpu& gpu, const Lanes& lanes, int rank, int ranks)
      : gpu_(gpu), lanes_(lanes), rank_(rank), ranks_(ranks) {}

  /// Takes the members of `group` that are `owner`'s. Throws InvalidArgument.
  void write(Ticket& ticket, std::span<const CudaCall> group, const CudaCommunicator* owner) const;

 private:
  [[noreturn]] void refuse(const Step& step, const std::string& cause) const;
  Step check(const CudaCall& member) const;
  Reach locate(const Step& step, const char* role, const void* data, std::size_t bytes) const;
  void divide(Step& step, const Call& call) const;
  void make_small(Ticket& ticket) const;
  void pair_local_steps(std::vector<Step>& steps) const;
  void order(std::vector<Step>& steps) const;

  const Gpu& gpu_;
  const Lanes& lanes_;
  const int rank_, ranks_;
};

}  // namespace meshccl::cuda
