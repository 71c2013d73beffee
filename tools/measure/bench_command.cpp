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
       {"-z,--blocking", &flags->blocking,
        "Wait for each iteration; 1 and 3 add an untimed barrier"},
       {"-R,--local_register", &flags->registered, "1 or 2 registers the buffers"},
       {"-T,--timeout", &flags->timeout_seconds, "Seconds to wait for a late rank"},
       {"--device", &flags->device, "Where the buffers lie: cpu or cuda"},
       {"-G,--cudagraph", &flags->graph_launches,
        "Capture the iterations, and replay them so often"},
       {"-y,--stream_null", &flags->null_stream, "1 uses CUDA's null stream"},
       {"-N,--run_cycles", &flags->cycles, "Run everything this many times; 0 is for ever"},
       {"-u,--unalign", &flags->unaligned, "Move the buffers by this many elements"},
       {"-C,--report_cputime", &flags->report_cpu_time,
        "1 shows the time spent in the calls themselves"},
       {"-S,--report_timestamps", &flags->timestamps, "1 ends each row with the date and time"},
       {"-I,--per_iter_timing", &flags->per_iteration, "1 adds the median and the 99th percentile"},
       {"-K,--per_iter_skip", &flags->skipped_iterations,
        "Leave the first iterations out of those"},
       {"-M,--memory,--memory_report", &flags->memory_report, "No effect: memory is always shown"},
       {"-U,--tuning", &flags->tuning, "No effect: the algorithm is always shown"},
       {"-p,--parallel_init", &flags->parallel_init, "No effect: a process is one rank"},
       {"-x,--cta_policy", &flags->cta_policy, "No effect: a hint for NCCL's kernels"},
       {"-V,--device_cta_count", &flags->device_ctas, "No effect: it goes with -D"},
       {"-D,--device_implementation", &flags->device_implementation, "Only 0"},
       {"-H,--host_rma_implementation", &flags->rma_contexts, "Only 0"},
       {"-t,--nthreads", &flags->threads, "Only 1"},
       {"-g,--ngpus", &flags->gpus, "Only 1"},
       {"--placement", &flags->placement, "both, out (of place) or in"},
       {"--split", &flags->split, "Run in groups at once: mod:N by rank % N, div:N by rank / N"},
       {"-J,--output_file", &flags->json_file, "Also write the results to this file, as JSON"},
       {"--json", &flags->json, "Print JSON in place of the table"}},
      [flags] { return bench::run_sweep(bench::read_flags(*flags)) ? 0 : 1; }};
}

const tools::Registration kBenchCommand(make_bench_command);

}  // namespace
}  // namespace meshccl::measure
