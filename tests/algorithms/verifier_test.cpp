#include "algorithms/verifier.hpp"

#include <algorithm>

#include "tests/algorithms/cluster.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {
namespace {

Plan plan_named(PlannedCluster& cluster, Collective collective, const std::string& variant) {
  for (const Choice& choice : cluster.planner.candidates(collective, 0, 1000, 4)) {
    if (choice.plan->variant == variant) return *choice.plan;
  }
  throw std::logic_error("no plan is called " + variant);
}

Step& first_step(Plan& plan, int member, Step::Kind kind) {
  std::vector<Step>& steps = plan.programs[member].steps;
  return *std::find_if(steps.begin(), steps.end(), [&](const Step& s) { return s.kind == kind; });
}

TEST_CASE("the verifier names the fault in a broken allreduce") {
  PlannedCluster cluster("triangle");
  Plan plan = plan_named(cluster, Collective::AllReduce, "one-shot");
  verify(plan, *cluster.network, cluster.members);
  Step& load = first_step(plan, 1, Step::Kind::Load);
  Step& receive = first_step(plan, 1, Step::Kind::Receive);
  Step& sum = first_step(plan, 1, Step::Kind::Reduce);
  plan.rank_order = false;
  std::string fault;

  SECTION("a contribution left out") {
    sum.inputs.pop_back();
    --sum.contributions;
    fault = "lacks a contribution";
  }
  SECTION("a contribution twice") {
    sum.inputs[0] = sum.inputs[1];
    fault = "counts a contribution twice";
  }
  SECTION("a wrong weight for an average") {
    ++receive.contributions;
    fault = "miscounts the inputs";
  }
  SECTION("another order on one member") {
    std::swap(sum.inputs[0], sum.inputs[2]);
    fault = "another order";
  }
  SECTION("a false claim of rank order") {
    plan.rank_order = true;
    std::swap(sum.inputs[0], sum.inputs[2]);
    fault = "does not sum in rank order";
  }
  SECTION("an input that is sent while the result replaces it") {
    load.scratch = Step::kNoScratch;
    fault = "in place";
  }
  SECTION("two values in one buffer") {
    load.scratch = receive.scratch;
    fault = "buffer that is still needed";
  }
  SECTION("a value with no home") {
    receive.scratch = Step::kNoScratch;
    fault = "exactly one home";
  }
  SECTION("a receive that nobody sends to") {
    load.sends.pop_back();
    fault = "not sent exactly one frame";
  }
  SECTION("a frame sent twice") {
    load.sends.push_back(load.sends[0]);
    fault = "not sent exactly one frame";
  }
  SECTION("a route to the wrong rank") {
    load.sends[0].route = load.sends[1].route;
    fault = "ends elsewhere";
  }
  SECTION("a route over a link that is not there") {
    load.sends[0].route = {99};
    fault = "broken route";
  }
  SECTION("chunks that differ") {
    --receive.chunk.end;
    fault = "another chunk";
  }
  SECTION("a wrong count of steps") {
    ++plan.steps;
    fault = "takes 1 steps";
  }
  SECTION("two members that wait for each other") {
    std::swap(load.sends, sum.sends);
    std::swap(first_step(plan, 0, Step::Kind::Load).sends,
              first_step(plan, 0, Step::Kind::Reduce).sends);
    fault = "cycle";
  }
  CHECK_THROWS_WITH(verify(plan, *cluster.network, cluster.members), has_text(fault));
}

TEST_CASE("the verifier names the fault in a broken all-to-all") {
  PlannedCluster cluster("triangle");
  Plan plan = plan_named(cluster, Collective::AllToAll, "one-shot");
  std::vector<Step>& steps = plan.programs[0].steps;
  std::string fault;

  SECTION("an output never written") {
    steps.pop_back();
    fault = "never stores part of block 0";
  }
  SECTION("an output written twice") {
    steps.push_back(steps.back());
    fault = "stores over";
  }
  SECTION("another member's input") {
    steps.back().chunk.block = 4;
    fault = "does not have";
  }
  SECTION("another member's output") {
    steps[0].store = true;
    fault = "meant for another";
  }
  CHECK_THROWS_WITH(verify(plan, *cluster.network, cluster.members), has_text(fault));
}

}  // namespace
}  // namespace meshccl::testing
