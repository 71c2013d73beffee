#include "algorithms/verifier.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <bitset>
#include <map>
#include <meshccl/error.hpp>
#include <set>
#include <tuple>

namespace meshccl {
namespace {

// Steps are numbered across all programs.
class Verifier {
 public:
  Verifier(const Plan& plan, const Network& network, const std::vector<Rank>& members)
      : plan_(plan), network_(network), members_(members), n_(static_cast<int>(members.size())) {}

  void run() {
    if (plan_.programs.size() != members_.size()) fail("it needs one program for each member");
    for (int member = 0; member < n_; ++member) {
      first_.push_back(nodes_.size());
      for (const Step& step : plan_.programs[member].steps) nodes_.push_back({&step, member});
      if (nodes_.size() - first_.back() > kMaxSteps) fail("a program has too many steps");
    }
    for (std::size_t id = 0; id < nodes_.size(); ++id) connect(id);
    evaluate_all();
    for (int member = 0; member < n_; ++member) {
      check_outputs(member);
      check_scratch(member);
      check_in_place(member);
    }
  }

 private:
  struct StepNode {
    const Step* step;
    int member;
    std::vector<std::size_t> inputs = {};
    std::vector<std::size_t> readers = {};
    std::bitset<kMaxRanks> contributions = {};
    int expression = 0;  // Equal for equal trees; a member's own index for its input.
    int depth = 0;
  };

  [[noreturn]] void fail(const std::string& why) const {
    throw Error(ErrorCode::Internal,
                fmt::format("the plan \"{}\" is wrong: {}", plan_.variant, why));
  }
  void expect(bool condition, std::size_t id, const char* why) const {
    if (condition) return;
    const int member = nodes_[id].member;
    fail(fmt::format("step {} of member {} {}", id - first_[member], member, why));
  }

  bool is(Collective collective) const { return plan_.collective == collective; }
  bool reduces() const {
    return is(Collective::AllReduce) || is(Collective::Reduce) || is(Collective::ReduceScatter);
  }
  int blocks() const {
    if (is(Collective::AllToAll)) return n_ * n_;
    return is(Collective::AllReduce) || is(Collective::Reduce) || is(Collective::Broadcast) ? 1
                                                                                            : n_;
  }
  bool supplies(int member, int block) const {
    if (is(Collective::Broadcast) || is(Collective::Scatter)) return member == plan_.root;
    return reduces() || member == (is(Collective::AllToAll) ? block / n_ : block);
  }
  bool wants(int member, int block) const {
    if (is(Collective::Reduce) || is(Collective::Gather)) return member == plan_.root;
    return blocks() == 1 || is(Collective::AllGather) || member == block % n_;
  }
  std::size_t end_of(int member) const {
    return first_[member] + plan_.programs[member].steps.size();
  }

  void link_nodes(std::size_t from, std::size_t to) {
    expect(nodes_[from].step->chunk == nodes_[to].step->chunk, to, "reads another chunk");
    nodes_[from].readers.push_back(to);
    nodes_[to].inputs.push_back(from);
  }

  void connect_send(std::size_t id, const Send& send) {
    const int member = nodes_[id].member;
    expect(send.peer >= 0 && send.peer < n_ && send.peer != member &&
               send.step < plan_.programs[send.peer].steps.size(),
           id, "sends to a step that does not exist");
    const std::size_t target = first_[send.peer] + send.step;
    expect(nodes_[target].step->kind == Step::Kind::Receive && nodes_[target].step->peer == member,
           id, "sends to a step that does not expect it");
    Rank at = members_[member];
    for (const LinkId link : send.route) {
      expect(link < network_.links.size() &&
                 network_.links[link].ranks[network_.links[link].side_of(at)] == at,
             id, "has a broken route");
      at = network_.links[link].peer_of(at);
    }
    expect(at == members_[send.peer], id, "has a route that ends elsewhere");
    link_nodes(id, target);
    nodes_[target].depth = static_cast<int>(send.route.size());
  }

  void connect(std::size_t id) {
    const Step& step = *nodes_[id].step;
    const int member = nodes_[id].member;
    expect(step.chunk.begin < step.chunk.end && step.chunk.end <= plan_.units &&
               step.chunk.block < static_cast<std::uint32_t>(blocks()),
           id, "has a chunk out of range");
    const bool is_reduce = step.kind == Step::Kind::Reduce;
    expect(is_reduce ? reduces() && step.inputs.size() >= 2 : step.inputs.empty(), id,
           "has the wrong number of inputs");
    for (const std::uint32_t input : step.inputs) {
      expect(first_[member] + input < id, id, "reads a step that is not earlier");
      link_nodes(first_[member] + input, id);
    }
    for (const Send& send : step.sends) connect_send(id, send);
  }

  void evaluate(std::size_t id) {
    StepNode& node = nodes_[id];
    if (node.step->kind == Step::Kind::Load) {
      expect(supplies(node.member, static_cast<int>(node.step->chunk.block)), id,
             "loads a block that its member does not have");
      node.contributions.set(node.member);
      node.expression = node.member;
      return;
    }
    expect(node.step->kind == Step::Kind::Reduce || node.inputs.size() == 1, id,
           "is not sent exactly one frame");
    std::vector<int> operands;
    int deepest = 0;
    for (const std::size_t input : node.inputs) {
      expect((node.contributions & nodes_[input].contributions).none(), id,
             "counts a contribution twice");
      node.contributions |= nodes_[input].contributions;
      operands.push_back(nodes_[input].expression);
      deepest = std::max(deepest, nodes_[input].depth);
    }
    node.depth += deepest;
    node.expression = operands[0];
    if (operands.size() == 1) return;
    expect(!plan_.rank_order || (static_cast<int>(operands.size()) == n_ &&
                                 std::is_sorted(operands.begin(), operands.end())),
           id, "does not sum in rank order");
    // The average of a wide type is divided where its sum is stored, and copied from there.
    expect(node.step->store || static_cast<int>(node.contributions.count()) < n_, id,
           "finishes a sum without storing it");
    const int fresh = n_ + static_cast<int>(expressions_.size());
    node.expression = expressions_.try_emplace(std::move(operands), fresh).first->second;
  }

  void evaluate_all() {
    std::vector<std::size_t> waiting(nodes_.size());
    std::vector<std::size_t> ready;
    for (std::size_t id = 0; id < nodes_.size(); ++id) {
      waiting[id] = nodes_[id].inputs.size();
      if (waiting[id] == 0) ready.push_back(id);
    }
    int deepest = 0;
    while (!ready.empty()) {
      const std::size_t id = ready.back();
      ready.pop_back();
      evaluate(id);
      expect(nodes_[id].step->contributions == nodes_[id].contributions.count(), id,
             "miscounts the inputs that it holds");
      deepest = std::max(deepest, nodes_[id].depth);
      for (const std::size_t reader : nodes_[id].readers) {
        if (--waiting[reader] == 0) ready.push_back(reader);
      }
    }
    for (std::size_t id = 0; id < nodes_.size(); ++id)
      expect(waiting[id] == 0, id, "waits in a cycle");
    if (deepest != plan_.steps)
      fail(fmt::format("it takes {} steps, not {}", deepest, plan_.steps));
  }

  void check_outputs(int member) {
    std::vector<std::tuple<std::uint32_t, std::uint32_t, std::size_t>> stores;
    for (std::size_t id = first_[member]; id < end_of(member); ++id) {
      const StepNode& node = nodes_[id];
      const Chunk& chunk = node.step->chunk;
      if (!node.step->store) continue;
      expect(wants(member, static_cast<int>(chunk.block)), id, "stores a block meant for another");
      expect(!reduces() || static_cast<int>(node.contributions.count()) == n_, id,
             "stores a sum that lacks a contribution");
      stores.emplace_back(chunk.block, chunk.begin, id);
      const auto result = std::pair(chunk.end, node.expression);
      expect(!is(Collective::AllReduce) ||
                 results_.try_emplace(chunk.begin, result).first->second == result,
             id, "sums in another order than other members do");
    }
    std::sort(stores.begin(), stores.end());
    std::vector<std::uint32_t> covered(blocks());
    for (const auto& [block, begin, id] : stores) {
      expect(begin >= covered[block], id, "stores over another step's output");
      if (begin == covered[block]) covered[block] = nodes_[id].step->chunk.end;
    }
    for (int block = 0; block < blocks(); ++block) {
      if (!wants(member, block) || covered[block] == plan_.units) continue;
      fail(fmt::format("member {} never stores part of block {}", member, block));
    }
  }

  void check_scratch(int member) const {
    const int buffers = plan_.programs[member].scratch_buffers;
    std::map<int, std::size_t> holder;
    for (std::size_t id = first_[member]; id < end_of(member); ++id) {
      const Step& step = *nodes_[id].step;
      if (step.kind != Step::Kind::Load) {
        expect(step.store == (step.scratch == Step::kNoScratch), id, "needs exactly one home");
      }
      if (step.scratch == Step::kNoScratch) continue;
      expect(step.scratch >= 0 && step.scratch < buffers, id, "names a buffer that does not exist");
      const auto [previous, is_first] = holder.try_emplace(step.scratch, id);
      expect(is_first || nodes_[previous->second].readers == std::vector{id}, id,
             "overwrites a buffer that is still needed");
      previous->second = id;
    }
  }

  bool precedes(std::size_t earlier, std::size_t later) const {
    std::set<std::size_t> seen;
    for (std::vector<std::size_t> open = {later}; !open.empty();) {
      const std::size_t id = open.back();
      open.pop_back();
      if (id == earlier) return true;
      // Only a value that holds its contributions can descend from it.
      if ((nodes_[earlier].contributions & ~nodes_[id].contributions).any()) continue;
      for (const std::size_t input : nodes_[id].inputs) {
        if (seen.insert(input).second) open.push_back(input);
      }
    }
    return false;
  }

  // In place, a stored block lies over the input block of the same number. All-to-all is never in
  // place.
  void check_in_place(int member) const {
    if (is(Collective::AllToAll)) return;
    std::multimap<std::uint32_t, std::size_t> loads;
    for (std::size_t id = first_[member]; id < end_of(member); ++id) {
      const Step& step = *nodes_[id].step;
      if (step.kind == Step::Kind::Load && step.scratch == Step::kNoScratch) {
        loads.emplace(step.chunk.block, id);
      }
    }
    for (std::size_t id = first_[member]; id < end_of(member); ++id) {
      const Chunk& stored = nodes_[id].step->chunk;
      if (!nodes_[id].step->store || nodes_[id].step->kind == Step::Kind::Load) continue;
      const auto [first, last] = loads.equal_range(stored.block);
      for (auto load = first; load != last; ++load) {
        const Chunk& loaded = nodes_[load->second].step->chunk;
        if (loaded.end <= stored.begin || stored.end <= loaded.begin) continue;
        for (const std::size_t reader : nodes_[load->second].readers) {
          expect(precedes(reader, id), id,
                 "may, in place, overwrite an input that is still needed");
        }
      }
    }
  }

  const Plan& plan_;
  const Network& network_;
  const std::vector<Rank>& members_;
  int n_;
  std::vector<StepNode> nodes_;
  std::vector<std::size_t> first_;
  std::map<std::vector<int>, int> expressions_;
  std::map<std::uint32_t, std::pair<std::uint32_t, int>> results_;  // By a chunk's beginning.
};

}  // namespace

void verify(const Plan& plan, const Network& network, const std::vector<Rank>& members) {
  Verifier(plan, network, members).run();
}

}  // namespace meshccl
