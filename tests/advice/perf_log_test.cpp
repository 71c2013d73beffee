#include <fmt/format.h>

#include "tests/support/catch.hpp"
#include "tools/compare/results.hpp"
#include "topology/import/text.hpp"

namespace meshccl::compare {
namespace {

const std::string kFourRanks =
    "#  Rank  0 Group  0 Pid 1 on a device  0 [0x01] GPU\n#  Rank  1 Group  0 Pid 1 on b\n"
    "#  Rank  2 Group  0 Pid 1 on c\n#  Rank  3 Group  0 Pid 1 on d\n";
const std::string kNewHeadings =
    "#  size  count  type  redop  root  time  algbw  busbw #wrong  time  algbw  busbw #wrong\n";
const std::string kSumRow =
    "   1048576  262144  float  sum  -1  100.0  10.49  15.73  0  99.0  10.59  15.89  0\n";

Measurement only_measurement(const std::string& log, std::optional<Collective> stated = {}) {
  const SavedResults results = parse_results(log, "f", stated);
  REQUIRE(results.measurements.size() == 1);
  return results.measurements[0];
}

TEST_CASE("a table that has no banner is known by its columns") {
  using enum Collective;
  const std::pair<const char*, Collective> rows[] = {
      {"262144 float sum -1 100.0 10.49 15.73 0 99.0 10.59 15.89 0", AllReduce},
      {"262144 float sum -1 100.0 10.49 15.73 N/A 99.0 10.59 15.89 N/A", AllReduce},
      {"262144 float sum 100.0 10.49 15.73 2e-07 99.0 10.59 15.89 2e-07", AllReduce},
      {"65536 float sum -1 100.0 10.49 7.86 0 99.0 10.59 7.94 0", ReduceScatter},
      {"65536 float none -1 100.0 10.49 7.86 0 99.0 10.59 7.94 0", AllGather},
      {"65536 float 100.0 10.49 7.86 0e+00 99.0 10.59 7.94 0e+00", AllGather},
      {"65536 float none -1 100.0 10.49 7.86 0 99.0 10.59 7.94 N/A", AllToAll},
      {"524288 half none 0 100.0 10.49 10.49 0 99.0 10.59 10.59 0", Broadcast},
      {"262144 float 0 100.0 10.49 10.49 0e+00 99.0 10.59 10.59 0e+00", Broadcast},
      {"262144 float sum 0 100.0 10.49 10.49 0 99.0 10.59 10.59 0", Reduce},
  };
  for (const auto& row : rows) {
    CAPTURE(row.first);
    const Measurement read = only_measurement(kFourRanks + "1048576 " + row.first, Gather);
    CHECK(read.collective == row.second);
    CHECK(read.ranks == 4);
    CHECK(read.samples.at(0).seconds == Approx(100e-6));
  }
}

TEST_CASE("a table that could be of several collectives is asked about") {
  const std::string unchecked =
      "1048576 65536 float none -1 100.0 10.49 7.86 N/A 99.0 10.59 7.94 N/A\n";
  CHECK_THROWS_WITH(parse_results(unchecked, "f", {}),
                    has_text("fit allgather or all-to-all; say which with --collective"));
  CHECK_THROWS_WITH(parse_results(unchecked, "f", Collective::AllReduce), has_text("line 1"));
  CHECK(only_measurement(unchecked, Collective::AllToAll).collective == Collective::AllToAll);
  const Measurement named = only_measurement("$ mpirun ./build/all_gather_perf -c 0\n" + unchecked);
  CHECK(named.collective == Collective::AllGather);
  CHECK(named.ranks == 4);
  const std::string sendrecv =
      "1048576 262144 float sum -1 100.0 10.49 10.49 0 99.0 10.59 10.59 N/A\n";
  CHECK_THROWS_WITH(parse_results(kFourRanks + sendrecv, "f", {}), has_text("no times"));
}

TEST_CASE("a log reads the same under any launcher's prefix") {
  const std::string log =
      "# Collective test starting: all_reduce_perf\n" + kFourRanks + kNewHeadings + kSumRow;
  for (const char* form :
       {"[1,0]<stdout>:{}", " 0: {}", "[0] {}", "[default0]:{}", "nccl-1  | {}",
        "[pod/job-0/nccl] {}", "2026-01-02T03:04:05.678901Z stdout F {}",
        "Jan 02 03:04:05 ash run[77]: {}", R"({{"log":"{}\n","stream":"stdout"}})"}) {
    CAPTURE(form);
    std::string prefixed;
    for (std::string_view rest = log; !rest.empty();) {
      prefixed += fmt::format(fmt::runtime(form), take_line(rest)) + '\n';
    }
    const Measurement read = only_measurement(prefixed);
    CHECK(read.collective == Collective::AllReduce);
    CHECK(read.ranks == 4);
    CHECK(read.samples.at(0).bytes == 1048576);
    CHECK(read.samples.at(0).seconds == Approx(100e-6));
  }
}

TEST_CASE("each run in a log has its own collective, and cut rows are owned up to") {
  const std::string gather = "1048576 65536 float none -1 26000 0.04 0.03 0 26000 0.04 0.03 0\n";
  const SavedResults both =
      parse_results("# Collective test starting: all_reduce_perf\n" + kFourRanks + kNewHeadings +
                        kSumRow + kFourRanks + kNewHeadings + gather,
                    "f", {});
  REQUIRE(both.measurements.size() == 2);
  CHECK(both.measurements[1].collective == Collective::AllGather);
  CHECK(both.measurements[1].samples.at(0).seconds == Approx(26e-3));

  const Measurement cut =
      only_measurement(kFourRanks +
                       "8 2 float sum -1ash:12:34 [0] NCCL INFO Launch mode Parallel\n"
                       "  9.0 0.00 0.00 0 9.0 0.00 0.00 0\n" +
                       kSumRow);
  CHECK(cut.samples.size() == 1);
  CHECK_THAT(cut.note, has_text("line 5"));
  CHECK(only_measurement("# bytes N type op time algbw busbw res time algbw busbw res\n"
                         "1000000 250000 float sum 0.100 10.0 15.0 0e+00 0.100 10.0 15.0 0e+00\n")
            .samples.at(0)
            .seconds == Approx(100e-6));
}

TEST_CASE("a log that would mislead, or is past a limit, is refused") {
  std::string rows, sizes;
  for (int i = 0; i <= 100'000; ++i) rows += "8 2 float sum -1 9.0 0 0 0\n";
  for (int i = 1; i <= 32769; ++i) sizes += fmt::format("{} {} float sum 0 9.0 0 0 0\n", 4 * i, i);
  const std::pair<std::string, const char*> cases[] = {
      {"# size count type redop root cputime algbw\n" + kSumRow, "without -C 1"},
      {"#  Rank  1 Group  1 Pid 1 on b\n" + kSumRow, "split into groups"},
      {kFourRanks + kSumRow +
           "# Rank 0 Pid 1\n# Rank 1 Pid 1\n8 2 float sum -1 9.0 0 0 0 9.0 0 0 0",
       "give each its own file"},
      {rows, "the limit is 100000 rows"},
      {sizes, "the limit is 32768 sizes"},
      {"{\"results\": " + std::string(99, '['), "32 levels"},
  };
  for (const auto& one : cases)
    CHECK_THROWS_WITH(parse_results(one.first, "f", {}), has_text(one.second));
}

}  // namespace
}  // namespace meshccl::compare
