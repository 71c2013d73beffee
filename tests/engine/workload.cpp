#include "tests/engine/workload.hpp"

#include <algorithm>
#include <numeric>

#include "algorithms/names.hpp"

namespace meshccl::testing {
namespace {

using enum Collective;

bool divides_input(Collective c) { return c == ReduceScatter || c == Scatter || c == AllToAll; }
bool divides_output(Collective c) { return c == AllGather || c == Gather || c == AllToAll; }

std::size_t sum_of_first(const std::vector<std::size_t>& counts, std::size_t how_many) {
  return std::accumulate(counts.begin(), counts.begin() + std::ptrdiff_t(how_many), std::size_t{0});
}
std::size_t total_of(const std::vector<std::size_t>& counts) {
  return sum_of_first(counts, counts.size());
}

}  // namespace

std::size_t Workload::block_size(int from, int to) const {
  const bool in = divides_input(spec_.collective), out = divides_output(spec_.collective);
  if (!spec_.variable || (!in && !out)) return spec_.count;
  const std::uint64_t hash =
      engine::mix_hash(engine::mix_hash(spec_.salt, out ? from : 0), in ? to : 0);
  return hash % 5 == 0 ? 0 : (hash >> 8) % (spec_.count + 1);
}

Workload::Workload(const WorkloadSpec& spec, int size) : spec_(spec), size_(size) {
  const bool in = divides_input(spec.collective), out = divides_output(spec.collective);
  for (int rank = 0; rank < size; ++rank) {
    Member& member = members_.emplace_back();
    for (int to = 0; to < (in ? size : 1); ++to) member.in_counts.push_back(block_size(rank, to));
    for (int from = 0; from < (out ? size : 1); ++from) {
      member.out_counts.push_back(block_size(from, rank));
    }
    // One guard element lies at each end.
    member.in_at = member.out_at = 1;
    if (!spec.in_place || spec.collective == AllToAll) {
      member.out_at += total_of(member.in_counts) + 1;
    } else if (out) {
      member.in_at += sum_of_first(member.out_counts, rank);
    } else if (in) {
      member.out_at += sum_of_first(member.in_counts, rank);
    }
    auto& memory = memory_.emplace_back(1 + std::max(member.in_at + total_of(member.in_counts),
                                                     member.out_at + total_of(member.out_counts)));
    for (std::size_t i = 0; i < memory.size(); ++i) {
      const auto value =
          float(engine::mix_hash(engine::mix_hash(spec.salt, rank), i) % 20001) - 10000;
      memory[i] = spec.inexact ? value / 7.3F : value;
    }
  }
  before_ = memory_;
}

Call Workload::call(int rank) {
  const Member& member = members_[rank];
  Call call{spec_.collective,
            {memory_[rank].data() + member.in_at, total_of(member.in_counts), DataType::Float32},
            {memory_[rank].data() + member.out_at, total_of(member.out_counts), DataType::Float32},
            {},
            spec_.root};
  call.variable = spec_.variable;
  if (spec_.variable && divides_input(spec_.collective)) call.input_blocks = {member.in_counts};
  if (spec_.variable && divides_output(spec_.collective)) call.output_blocks = {member.out_counts};
  return call;
}

void Workload::start(SimCluster& cluster) {
  for (int turn = 0; turn < size_; ++turn) {
    const int rank = static_cast<int>((turn + spec_.salt) % size_);
    cluster.start(rank, call(rank));
    if (spec_.salt % 2 == 1) cluster.step();
  }
}

std::span<const float> Workload::input_block(int rank, int block) const {
  const Member& member = members_[rank];
  const int index = divides_input(spec_.collective) ? block : 0;
  return {before_[rank].data() + member.in_at + sum_of_first(member.in_counts, index),
          member.in_counts[index]};
}

std::vector<float> Workload::expected(int rank) const {
  const Collective collective = spec_.collective;
  std::vector<float> result;
  if ((collective == Reduce || collective == Gather) && rank != spec_.root) return result;
  for (int from = 0; from < size_; ++from) {
    if ((collective == Broadcast || collective == Scatter) && from != spec_.root) continue;
    const std::span<const float> block = input_block(from, rank);
    if (result.empty() || divides_output(collective)) {
      result.insert(result.end(), block.begin(), block.end());
    } else {
      for (std::size_t i = 0; i < block.size(); ++i) result[i] += block[i];
    }
  }
  return result;
}

bool Workload::is_right() const {
  for (int rank = 0; rank < size_; ++rank) {
    if (!is_right_on(rank)) return false;
  }
  return true;
}

bool Workload::is_right_on(int member) const {
  std::vector<float> wanted = before_[member];
  const std::vector<float> output = expected(member);
  std::copy(output.begin(), output.end(), wanted.begin() + std::ptrdiff_t(members_[member].out_at));
  return wanted == memory_[member];
}

std::string run_workload(SimCluster& cluster, const WorkloadSpec& spec) {
  Workload workload(spec, cluster.size());
  workload.start(cluster);
  std::string problem;
  for (const std::string& error : cluster.finish()) problem = std::max(problem, error);
  if (problem.empty() && !workload.is_right()) problem = "wrong result";
  if (problem.empty()) return problem;
  return std::string(name_of(spec.collective)) + (spec.variable ? " (variable)" : "") + " of " +
         std::to_string(spec.count) + (spec.in_place ? " in place: " : ": ") + problem;
}

}  // namespace meshccl::testing
