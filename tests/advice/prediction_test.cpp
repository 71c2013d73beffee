#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "tools/compare/results.hpp"
#include "tools/predict/assumptions.hpp"
#include "topology/shapes.hpp"

using namespace meshccl;

namespace {

const char* const kGridJob = R"(
compute = "12 ms"
[[group]]
name = "model"
size = 2
[[group]]
name = "data"
[[group]]
name = "ends"
ranks = [[5, 0]]
[[call]]
group = "Model"
collective = "all_gather"
size = "48 KiB"
count = 3
[[call]]
collective = "allreduce"
size = 1024
overlap = true
)";

predict::Workload one_call(const std::string& ranks, const std::string& collective) {
  return predict::parse_workload(
      fmt::format("group = [{{name = 'g', ranks = {}}}]\n"
                  "call = [{{group = 'g', collective = '{}', size = '1G'}}]",
                  ranks, collective),
      "job");
}

compare::CableLoss loss_on(const Topology& topology) {
  report::Progress progress;
  return compare::worst_cable_loss(topology, {}, Collective::AllReduce, 8, 1 << 30, progress);
}

}  // namespace

TEST_CASE("a workload's groups are the axes of a grid") {
  const predict::Workload job = predict::parse_workload(kGridJob, "job");
  CHECK(job.partition(0, 6) == predict::Partition{{0, 1}, {2, 3}, {4, 5}});
  CHECK(job.partition(1, 6) == predict::Partition{{0, 2, 4}, {1, 3, 5}});
  CHECK(job.partition(2, 6) == predict::Partition{{5, 0}});
  CHECK(job.partition(job.calls[1].group, 6) == predict::Partition{{0, 1, 2, 3, 4, 5}});
  CHECK(job.describe(job.calls[0]) == "3 x allgather of 48 KiB in model");
  CHECK_THROWS_WITH(job.partition(0, 7),
                    has_text("7 ranks do not divide into groups \"model\" of 2"));
  CHECK_THAT(job.misfit(4), has_text("has rank 5"));
}

TEST_CASE("only overlapped calls hide behind compute") {
  predict::Workload job = predict::parse_workload(kGridJob, "job");
  CHECK(predict::add_up_step(job, 6, {1e-3, 1e-3}).total == Approx(5e-3));
  CHECK(predict::add_up_step(job, 6, {1e-3, 7e-3}).total == Approx(10e-3));
  CHECK(predict::speedup(job, 6, 4e-3) == Approx(3));
  job.weak = true;
  CHECK(predict::add_up_step(job, 6, {1e-3, 7e-3}).total == Approx(15e-3));
  CHECK(predict::speedup(job, 6, 24e-3) == Approx(3));
}

TEST_CASE("a bad workload is refused with its line") {
  const std::string call = "[[call]]\ncollective = 'allreduce'\nsize = '1M'\n";
  const std::pair<std::string, const char*> cases[] = {
      {call + "cuont = 2", "line 4: unknown key \"cuont\""},
      {call + "count = 0", "line 4: expected a whole number"},
      {call + "group = 'tp'", "line 4: there is no [[group]] named \"tp\""},
      {call + "[[call]]\nsize = '1M'", "line 4: \"collective\" is missing"},
      {"compute = 20\n" + call, "line 1: \"20\" is not a time"},
      {"version = 2\n" + call, "version 1 only"},
      {"group = [{name = 'a'}, {name = 'b'}]\n" + call, "only one group may leave out its size"},
      {"group = [{name = 'a', ranks = [[0, 1], [1]]}]\n" + call, "rank 1 is listed twice"},
      {"a,b,c", "a workload is TOML"},
      {"x = " + std::string(99, '['), "32 levels of brackets"},
      {call + std::string(1 << 20, ' '), "the limit of a workload is 1 MiB"},
      {"", "at least one [[call]]"},
  };
  for (const auto& one : cases)
    CHECK_THROWS_WITH(predict::parse_workload(one.first, "job"), has_text(one.second));
  CHECK_THROWS_WITH(predict::load_workload("tp"), has_text("tp-decode"));
}

TEST_CASE("groups that share a cable wait for each other") {
  predict::Predictor line(make_shape("line:4"), {});
  const double alone = line.step(one_call("[[0, 1]]", "allreduce"), 4).total;
  CHECK(alone == Approx(8.0 * (1 << 30) / 100e9).epsilon(0.02));
  CHECK(line.step(one_call("[[0, 1], [2, 3]]", "allreduce"), 4).total == Approx(alone));
  CHECK(line.step(one_call("[[0, 2], [1, 3]]", "allreduce"), 4).total ==
        Approx(2 * alone).epsilon(0.02));
  CHECK(line.step(one_call("[[0, 1, 2, 3]]", "send"), 4).total == Approx(alone).epsilon(0.02));
}

TEST_CASE("the bottleneck and the worst cable are the ones that a person would name") {
  Topology ring = make_shape("ring:4@10G");
  ring.cables[2].speed *= 10;
  ring.cables[0].speed /= 10;
  const compare::CableLoss loss = loss_on(ring);
  CHECK(loss.cable != "n0 - n1");
  CHECK(loss.large.gbps() == Approx(1).epsilon(0.03));
  CHECK(loss_on(make_shape("spark2")).disconnects);
  CHECK(loss_on(make_shape("pair:2")).large.gbps() == Approx(100).epsilon(0.03));

  Topology tailed = make_shape("mesh:40");
  tailed.nodes.push_back({"tail", {{40}}});
  tailed.cables.push_back({{{{3}, {40}}}, tailed.cables[0].speed});
  CHECK(loss_on(tailed).cable == "n3 - tail");

  Topology line = make_shape("line:3");
  line.cables[1].speed /= 4;
  predict::Predictor predictor(line, {});
  std::vector<double> busy;
  const double seconds = predictor.call(Collective::AllReduce, 1 << 30, &busy).seconds;
  const predict::Loads loads = predictor.loads(busy, seconds);
  CHECK_THAT(loads.bottleneck, has_text("cable 1"));
  CHECK(loads.cables[0] == Approx(0.25).epsilon(0.03));
  CHECK(loads.cables[1] == Approx(1).epsilon(0.03));
}

TEST_CASE("a sweep on one wiring fits costs that predict another") {
  CostModel real;
  real.hop_ns = 6000;
  real.call_ns = 4000;
  real.frame_ns = 900;
  compare::Comparison comparison;
  comparison.wirings.push_back({make_shape("ring:4"), {{"sweep"}}});
  predict::Predictor cluster(make_shape("ring:4"), {.costs = real});
  for (std::uint64_t bytes = 8; bytes <= 1 << 20; bytes *= 2) {
    comparison.wirings[0].measurements[0].samples.push_back(
        cluster.call(Collective::AllReduce, bytes));
  }
  report::Progress progress;
  const compare::Fit fit = compare::fit_costs(comparison, progress);
  CHECK(fit.error_before > 0.5);
  CHECK(fit.error_after < 0.03);
  CHECK(fit.costs.switch_ns == comparison.costs.switch_ns);
  CHECK(std::count(fit.unsettled.begin(), fit.unsettled.end(), "switch") == 1);
  const auto on_six = [](const CostModel& costs) {
    return predict::Predictor(make_shape("ring:6"), {.costs = costs})
        .call(Collective::AllReduce, 4096)
        .seconds;
  };
  CHECK(on_six(fit.costs) == Approx(on_six(real)).epsilon(0.15));

  comparison.wirings[0].measurements[0].origin = compare::Origin::LabLatency;
  CHECK_THROWS_WITH(compare::fit_costs(comparison, progress), has_text("from a real cluster"));
}

TEST_CASE("a fit calls settled only what its samples pin down") {
  CostModel real;
  real.hop_ns = 6000;
  real.call_ns = 9000;
  real.switch_ns = 3000;
  const auto fit_on = [&](const std::vector<const char*>& shapes) {
    compare::Comparison comparison;
    for (const char* shape : shapes) {
      comparison.wirings.push_back({make_shape(shape), {{"sweep"}}});
      predict::Predictor cluster(make_shape(shape), {.costs = real});
      for (std::uint64_t bytes = 8; bytes <= 1 << 19; bytes *= 4) {
        comparison.wirings.back().measurements[0].samples.push_back(
            cluster.call(Collective::AllReduce, bytes));
      }
    }
    report::Progress progress;
    const compare::Fit fit = compare::fit_costs(comparison, progress);
    CHECK(fit.error_after < 0.03);
    std::string settled;
    for (const predict::Assumption& one : predict::kAssumptions) {
      if (std::count(fit.unsettled.begin(), fit.unsettled.end(), one.name) > 0) continue;
      CAPTURE(one.name);
      CHECK(fit.costs.*one.nanoseconds == Approx(real.*one.nanoseconds).epsilon(0.33).margin(100));
      settled += std::string(one.name) + ' ';
    }
    return settled;
  };
  for (const char* shape : {"spark2", "pair", "mesh:4", "switch:3"}) {
    CAPTURE(shape);
    const std::string settled = fit_on({shape});
    for (const char* name : {"hop", "call", "switch", "relay"})
      CHECK_THAT(settled, !has_text(name));
  }
  real.kib_ns = 400;
  CHECK_THAT(fit_on({"pair"}), has_text("kib"));
}

TEST_CASE("the tables of nccl-tests are read, old and new") {
  const std::string head =
      "# Collective test starting: all_gather_perf\n#  Rank  0 Group 0\n#  Rank  1 Group 0\n"
      "NCCL version 2.30\n";
  for (const char* row : {"4096 512 float none -1 59 0.07 0.03 0 58.1 0.07 0.04 0",
                          "4096 512 float sum 59 0.07 0.03 0e+00 58.1 0.07 0.04 0e+00",
                          "4096 512 float 59.0 0.07 0.03 0e+00 58.1 0.07 0.04 0e+00",
                          "4096 512 float none 0 N/A N/A N/A N/A 59 0.07 0.04 0 ring 50.0"}) {
    CAPTURE(row);
    const compare::Measurement read =
        compare::parse_results(head + row, "dir/nccl.txt", Collective::AllReduce)
            .measurements.at(0);
    CHECK(read.label() == "measured (nccl.txt)");
    CHECK(read.collective == Collective::AllGather);
    CHECK(read.ranks == 2);
    CHECK(read.samples.at(0).bytes == 4096);
    CHECK(read.samples.at(0).seconds == Approx(59e-6));
  }
  CHECK_THROWS_WITH(compare::parse_results(head + "8 2 float sum -1 5,9 0 0 0 5,8 0 0 0", "f",
                                           Collective::AllReduce),
                    has_text("line 5: \"5,9\" is not a time"));
  CHECK_THROWS_WITH(compare::parse_results(head, "f", Collective::AllReduce), has_text("no times"));
  CHECK_THROWS_WITH(compare::parse_results("{}", "f", Collective::AllReduce),
                    has_text("meshccl bench"));
}
