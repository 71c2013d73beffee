#include "algorithms/lowering.hpp"

#include <algorithm>

namespace meshccl::planning {
namespace {

std::vector<std::uint32_t> count_readers(const Schedule& schedule) {
  std::vector<std::uint32_t> readers(schedule.size());
  for (Value value = 0; value < schedule.size(); ++value) {
    for (const Value input : schedule.inputs(value)) ++readers[input];
  }
  return readers;
}

// In a reduction every result descends from every input, so an input with one reader has been read
// by the time that a result replaces it. All-to-all is never in place.
bool load_is_at_risk(const Schedule& schedule, std::uint32_t readers) {
  return schedule.demand().reduces() && readers > 1;
}

// By value, its scratch buffer.
std::vector<int> assign_scratch(const Schedule& schedule, Lowered& lowered) {
  const std::vector<std::uint32_t> readers = count_readers(schedule);
  std::vector<int> buffer(schedule.size(), Step::kNoScratch);
  std::vector<double> scratch(lowered.plan.programs.size());
  Footprint& most = lowered.footprint;
  for (Value value = 0; value < schedule.size(); ++value) {
    const Schedule::Definition& definition = schedule[value];
    most.largest_chunk = std::max(most.largest_chunk, schedule.fraction(value));
    const bool is_load = definition.kind == Step::Kind::Load;
    if (is_load ? !load_is_at_risk(schedule, readers[value]) : definition.store) continue;
    if (definition.kind == Step::Kind::Reduce) {
      for (const Value input : schedule.inputs(value)) {
        if (buffer[value] == Step::kNoScratch && readers[input] == 1) buffer[value] = buffer[input];
      }
      if (buffer[value] != Step::kNoScratch) continue;
    }
    int& buffers = lowered.plan.programs[definition.member].scratch_buffers;
    buffer[value] = buffers++;
    scratch[definition.member] += schedule.fraction(value);
    most.scratch = std::max(most.scratch, scratch[definition.member]);
    most.scratch_buffers = std::max(most.scratch_buffers, buffers);
  }
  return buffer;
}

int longest_chain(const Schedule& schedule) {
  std::vector<int> depth(schedule.size());
  for (Value value = 0; value < schedule.size(); ++value) {
    for (const Value input : schedule.inputs(value)) {
      depth[value] = std::max(depth[value], depth[input]);
    }
    depth[value] += static_cast<int>(schedule.path(value).size());
  }
  return *std::max_element(depth.begin(), depth.end());
}

// By value, how many members' inputs it holds.
std::vector<std::uint16_t> count_contributions(const Schedule& schedule) {
  std::vector<std::uint16_t> counts(schedule.size());
  for (Value value = 0; value < schedule.size(); ++value) {
    if (schedule[value].kind == Step::Kind::Load) counts[value] = 1;
    for (const Value input : schedule.inputs(value)) counts[value] += counts[input];
  }
  return counts;
}

bool sums_in_rank_order(const Schedule& schedule) {
  std::vector<int> origin(schedule.size(), kNoMember);
  for (Value value = 0; value < schedule.size(); ++value) {
    const std::span<const Value> inputs = schedule.inputs(value);
    if (inputs.empty()) origin[value] = schedule[value].member;
    if (schedule.is_receive(value)) origin[value] = origin[inputs[0]];
    if (schedule[value].kind != Step::Kind::Reduce) continue;
    if (static_cast<int>(inputs.size()) != schedule.demand().group.size()) return false;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (origin[inputs[i]] != static_cast<int>(i)) return false;
    }
  }
  return true;
}

std::uint64_t hash_of(const Schedule& schedule, const Plan& plan) {
  std::uint64_t hash = 0xcbf29ce484222325;
  const auto mix = [&](auto... words) {
    ((hash = (hash ^ (hash >> 32) ^ static_cast<std::uint64_t>(words)) * 0x100000001b3), ...);
  };
  mix(plan.algorithm, plan.collective, plan.root, plan.units);
  for (Value value = 0; value < schedule.size(); ++value) {
    const Schedule::Definition& is = schedule[value];
    mix(is.kind, is.store, is.member, is.chunk.block, is.chunk.begin, is.chunk.end);
    for (const Value input : schedule.inputs(value)) mix(input);
    for (const Arc arc : schedule.path(value)) mix(schedule.demand().group.link_id(arc));
  }
  return hash;
}

}  // namespace

Lowered lower(const Schedule& schedule, Algorithm algorithm, int only_member) {
  const Demand& demand = schedule.demand();
  Lowered lowered{{algorithm, schedule.variant(), demand.collective, demand.root, kUnits}};
  Plan& plan = lowered.plan;
  plan.programs.resize(demand.group.size());
  plan.steps = longest_chain(schedule);
  plan.rank_order = sums_in_rank_order(schedule);
  plan.hash = hash_of(schedule, plan);

  const std::vector<int> buffer = assign_scratch(schedule, lowered);
  const std::vector<std::uint16_t> contributions = count_contributions(schedule);
  const auto wanted = [&](int member) { return only_member == kNoMember || member == only_member; };
  std::vector<std::uint32_t> step_of(schedule.size());
  std::vector<std::uint32_t> steps(plan.programs.size());
  for (Value value = 0; value < schedule.size(); ++value) {
    step_of[value] = steps[schedule[value].member]++;
  }
  lowered.footprint.steps = *std::max_element(steps.begin(), steps.end());
  for (int member = 0; member < demand.group.size(); ++member) {
    if (wanted(member)) plan.programs[member].steps.resize(steps[member]);
  }
  const auto step = [&](Value value) -> Step& {
    return plan.programs[schedule[value].member].steps[step_of[value]];
  };
  for (Value value = 0; value < schedule.size(); ++value) {
    const Schedule::Definition& is = schedule[value];
    const std::span<const Value> inputs = schedule.inputs(value);
    const int peer = schedule.is_receive(value) ? schedule[inputs[0]].member : 0;
    if (wanted(is.member)) {
      step(value) = {is.kind,  is.chunk,      peer, {},
                     is.store, buffer[value], {},   contributions[value]};
      if (is.kind == Step::Kind::Reduce) {
        for (const Value input : inputs) step(value).inputs.push_back(step_of[input]);
      }
    }
    if (schedule.is_receive(value) && wanted(peer)) {
      Send& send = step(inputs[0]).sends.emplace_back(Send{is.member, step_of[value]});
      for (const Arc arc : schedule.path(value)) send.route.push_back(demand.group.link_id(arc));
    }
  }
  return lowered;
}

}  // namespace meshccl::planning
