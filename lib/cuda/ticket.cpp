#include "lib/cuda/ticket.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "algorithms/names.hpp"

namespace meshccl::cuda {
namespace {

using enum Collective;

bool divides_input(Collective collective) {
  return collective == ReduceScatter || collective == Scatter || collective == AllToAll;
}

bool divides_output(Collective collective) {
  return collective == AllGather || collective == Gather || collective == AllToAll;
}

// Whether the two would compete for the same messages.
bool share_a_queue(const engine::Arguments& a, const engine::Arguments& b) {
  return a.collective == b.collective && a.tag == b.tag &&
         (a.peer == b.peer || a.peer == CudaCall::kAnySource || b.peer == CudaCall::kAnySource);
}

}  // namespace

std::string Envelope::describe() const {
  if (collective > Receive || size_of(type) == 0 || op > ReduceOp::PreMulSum) {
    return "an unknown call";
  }
  std::string text(name_of(collective));
  if (collective == Barrier) return text;
  text += fmt::format(" of {}{} {}", variable != 0 ? "blocks of up to " : "", count, name_of(type));
  if (engine::Arguments{collective}.reduces()) text += fmt::format(", {}", name_of(op));
  if (collective == Send) return text + fmt::format(" to rank {}", peer);
  if (collective == Receive) {
    return text + (peer < 0 ? " from any rank" : fmt::format(" from rank {}", peer));
  }
  const bool has_root = collective == Broadcast || collective == Reduce || collective == Gather ||
                        collective == Scatter;
  return has_root ? text + fmt::format(", root {}", peer) : text;
}

std::size_t Step::width(int ranks) const {
  return divides_input(arguments.collective) || divides_output(arguments.collective) ? ranks : 1;
}

// No rank of a variable-count call need know the largest block.
bool Step::is_whole(int ranks) const {
  return !arguments.variable &&
         arguments.count * size_of(arguments.type) * width(ranks) <= kSlotBytes;
}

Envelope Step::envelope() const {
  return {arguments.count, arguments.peer,         arguments.collective,
          arguments.type,  arguments.reduction.op, arguments.variable};
}

Call Step::host_call(const std::byte* in, std::size_t input_count, std::byte* out,
                     std::size_t output_count) const {
  return {.collective = arguments.collective,
          .input = {in, input_count, arguments.type},
          .output = {out, output_count, arguments.type},
          .reduction = arguments.reduction,
          .peer = arguments.peer,
          .tag = arguments.tag,
          .variable = arguments.variable};
}

void TicketWriter::write(Ticket& ticket, std::span<const CudaCall> group,
                         const CudaCommunicator* owner) const {
  std::vector<Step>& steps = ticket.steps;
  steps.clear();
  const auto is_mine = [owner](const CudaCall& member) { return member.communicator == owner; };
  const bool alone = std::count_if(group.begin(), group.end(), is_mine) == 1;
  for (const CudaCall& member : group) {
    if (!is_mine(member)) continue;
    const Step& step = steps.emplace_back(check(member));
    const engine::Arguments& arguments = step.arguments;
    const bool is_known_in_advance =
        step.scalar == 0 && !arguments.at_most &&
        !(arguments.is_transfer() && (arguments.peer == rank_ || arguments.peer < 0));
    if (alone && is_known_in_advance && step.is_whole(ranks_)) return make_small(ticket);
    divide(steps.back(), member.call);
  }
  pair_local_steps(steps);
  order(steps);
  ticket.is_small = false;
  ticket.lanes = kLanes;
  ticket.first = ticket.last = {};
}

void TicketWriter::refuse(const Step& step, const std::string& cause) const {
  throw Error(ErrorCode::InvalidArgument,
              fmt::format("{} on rank {}: {}", step.envelope().describe(), rank_, cause));
}

Step TicketWriter::check(const CudaCall& member) const {
  // Two things that a host call refuses are allowed here, so its check must not see them.
  Call call = member.call;
  const bool from_any = call.collective == Receive && call.peer == CudaCall::kAnySource;
  if (from_any) call.peer = rank_;
  const auto is_equal = [](const Blocks& blocks) { return blocks.counts.empty(); };
  const bool swaps_in_place = call.collective == AllToAll && call.input.data != nullptr &&
                              call.input.data == call.output.data && is_equal(call.input_blocks) &&
                              is_equal(call.output_blocks);
  if (swaps_in_place) {
    const Word end =
        reinterpret_cast<Word>(call.input.data) + call.input.count * size_of(call.input.type);
    call.output.data = reinterpret_cast<void*>(end);
  }
  Step step{engine::check_call(call, rank_, ranks_)};
  engine::Arguments& arguments = step.arguments;
  if (from_any) arguments.peer = CudaCall::kAnySource;
  if (swaps_in_place) arguments.output = static_cast<std::byte*>(member.call.output.data);
  arguments.at_most = arguments.at_most && call.collective == Receive;

  step.input = {locate(step, "input", arguments.input, arguments.input_bytes)};
  step.output = {locate(step, "output", arguments.output, arguments.output_bytes)};
  if (swaps_in_place) step.input.host = step.output.host = nullptr;
  if (member.scalar != nullptr && arguments.reduction.op == ReduceOp::PreMulSum) {
    step.scalar = locate(step, "scalar", member.scalar, size_of(arguments.type)).gpu;
  }
  if (call.collective == Receive) step.received = member.received;
  return step;
}

Reach TicketWriter::locate(const Step& step, const char* role, const void* data,
                           std::size_t bytes) const {
  if (const std::optional<Reach> reach = gpu_.locate(data, bytes)) return *reach;
  refuse(step, fmt::format("this GPU cannot reach all {} bytes of the {} at {}; pass its own "
                           "memory, or managed or pinned memory",
                           bytes, role, data));
}

void TicketWriter::divide(Step& step, const Call& call) const {
  const engine::Arguments& arguments = step.arguments;
  const auto blocks_of = [&](bool divided, const Blocks& blocks, std::size_t bytes) {
    const std::size_t count = bytes / size_of(arguments.type);
    if (!divided) return std::vector<engine::Extent>{{0, count}};
    // A buffer that this rank does not use has no bytes, and its Blocks may be anything.
    std::vector<engine::Extent> extents(ranks_);
    for (int rank = 0; rank < ranks_ && bytes > 0; ++rank) {
      extents[rank] = engine::extent_of(blocks, count, rank, ranks_);
    }
    return extents;
  };
  step.input.blocks =
      blocks_of(divides_input(call.collective), call.input_blocks, arguments.input_bytes);
  step.output.blocks =
      blocks_of(divides_output(call.collective), call.output_blocks, arguments.output_bytes);
}

void TicketWriter::make_small(Ticket& ticket) const {
  // A lane has this much under way at once, so more lanes would only add flags to wait for.
  constexpr std::size_t kBytesPerLane = 32 << 10;
  const Step& step = ticket.steps.front();
  const std::size_t in = step.arguments.input_bytes, out = step.arguments.output_bytes;
  const std::size_t element = size_of(step.arguments.type);
  ticket.is_small = true;
  ticket.lanes =
      std::clamp<unsigned>((std::max(in, out) + kBytesPerLane - 1) / kBytesPerLane, 1, kLanes);
  ticket.first = {lanes_.in_slot().gpu, step.input.gpu, in};
  ticket.last = {step.output.gpu, lanes_.out_slot().gpu, out};
  ticket.call =
      step.host_call(lanes_.in_slot().host, in / element, lanes_.out_slot().host, out / element);
}

void TicketWriter::pair_local_steps(std::vector<Step>& steps) const {
  const auto is_unpaired = [this](const Step& step) {
    return step.arguments.is_transfer() && step.arguments.peer == rank_ && !step.is_local;
  };
  for (Step& receive : steps) {
    engine::Arguments& taken = receive.arguments;
    if (taken.collective != Receive || !is_unpaired(receive)) continue;
    const auto send = std::find_if(steps.begin(), steps.end(), [&](const Step& step) {
      return is_unpaired(step) && step.arguments.collective == Send &&
             step.arguments.tag == taken.tag;
    });
    if (send == steps.end()) continue;
    const engine::Arguments& sent = send->arguments;
    if (sent.type != taken.type ||
        (taken.at_most ? sent.count > taken.count : sent.count != taken.count)) {
      refuse(receive, "it meets a " + send->envelope().describe() + "; make the two match");
    }
    if (sent.input != taken.output && sent.conflicts_with(taken)) {
      refuse(receive, "it overlaps its send; use one buffer, or separate ones");
    }
    taken.input = sent.input;
    taken.input_bytes = sent.input_bytes;
    receive.input = send->input;
    receive.is_local = send->is_local = true;
  }
  for (const Step& step : steps) {
    if (!is_unpaired(step)) continue;
    refuse(step, "a send to this rank and its receive must be in one group");
  }
  std::erase_if(
      steps, [](const Step& step) { return step.is_local && step.arguments.collective == Send; });
}

void TicketWriter::order(std::vector<Step>& steps) const {
  for (std::size_t i = 0; i < steps.size(); ++i) {
    Step& step = steps[i];
    const engine::Arguments& mine = step.arguments;
    bool is_queued = step.is_local;  // Whether it follows the last step of its own queue already.
    for (std::size_t j = i; j-- > 0;) {
      Step& earlier = steps[j];
      const engine::Arguments& theirs = earlier.arguments;
      const bool both_transfer = mine.is_transfer() && theirs.is_transfer();
      const bool both_remote = both_transfer && !step.is_local && !earlier.is_local;
      const bool same_queue =
          both_remote ? share_a_queue(mine, theirs) : !mine.is_transfer() && !theirs.is_transfer();
      if (same_queue && !is_queued) {
        step.after.push_back(j);
        is_queued = !both_transfer || mine.peer == theirs.peer;
      } else if (!same_queue && mine.conflicts_with(theirs)) {
        if (!both_remote || mine.collective == theirs.collective) {
          step.after.push_back(j);
          continue;
        }
        // If one waited for the whole of the other, a ring of such pairs would never start.
        const bool sends = mine.collective == Send;
        Step &send = sends ? step : earlier, &receive = sends ? earlier : step;
        if (send.arguments.input != receive.arguments.output) {
          refuse(step,
                 "a send and a receive of one group overlap; use one buffer, or separate ones");
        }
        receive.readers.push_back(sends ? i : j);
        send.input.host = receive.output.host = nullptr;
      }
    }
  }
}

}  // namespace meshccl::cuda
