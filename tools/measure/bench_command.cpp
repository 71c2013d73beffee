// meshccl bench: times and checks collectives, with the flags and the table of nccl-tests.
#include <memory>

#include "perf/bench/runner.hpp"
#include "tools/command.hpp"

namespace meshccl::measure {
namespace {

tools::Command make_bench_command() {
  const auto flags = std::make_shared<bench::Flags>();
  return {
      "bench",
      "Time and check collectives, as one rank of a job",
      {{"collective", &flags->collectives,
        "allreduce, allgather, broadcast, reduce, reducescatter, gather, scatter, alltoall, a "
        "variable-count form such as alltoallv, sendrecv or barrier; several with commas; or all",
        true},
       {"-b,--minbytes", &flags->min_bytes, "The first size, such as 8 or 48K (32M)"},
       {"-e,--maxbytes", &flags->max_bytes, "The last size (32M)"},
       {"-i,--stepbytes", &flags->step_bytes, "Add this to get the next size"},
       {"-f,--stepfactor", &flags->step_factor, "Or multiply by this"},
       {"--sizes", &flags->sizes, "Or run just these sizes, such as 8,48K,16M"},
       {"-n,--iters", &flags->iterations, "Timed iterations"},
       {"-w,--warmup_iters", &flags->warm_ups, "Untimed iterations before them"},
       {"-m,--agg_iters", &flags->aggregated, "Operations in flight in each iteration"},
       {"-c,--check", &flags->checks, "Checked iterations; 0 checks nothing"},
       {"-o,--op", &flags->ops, "sum, prod, max, min, avg, and, or, xor, mulsum; a list; or all"},
       {"-d,--datatype", &flags->types, "float, half, bfloat16, int32 and so on; a list; or all"},
       {"-r,--root", &flags->root, "The root's rank, or all"},
       {"-a,--average", &flags->average, "Report 0: rank 0's time, 1: the mean, 2: min, 3: max"},
       {"-z,--blocking", &flags->blocking, "1 puts an untimed barrier after each iteration"},
       {"-R,--local_register", &flags->registered, "1 registers the buffers"},
       {"-T,--timeout", &flags->timeout_seconds, "Seconds to wait for a late rank"},
       {"-t,--nthreads", &flags->threads, "Only 1"},
       {"-g,--ngpus", &flags->gpus, "Only 1"},
       {"-G,--cudagraph", &flags->graph_launches, "Only 0"},
       {"--placement", &flags->placement, "both, out (of place) or in"},
       {"--split", &flags->split, "Run in groups at once: mod:N by rank % N, div:N by rank / N"},
       {"-J,--output_file", &flags->json_file, "Also write the results to this file, as JSON"},
       {"--json", &flags->json, "Print JSON in place of the table"}},
      [flags] { return bench::run_sweep(bench::read_flags(*flags)) ? 0 : 1; }};
}

const tools::Registration kBenchCommand(make_bench_command);

}  // namespace
}  // namespace meshccl::measure
