#include "perf/bench/runner.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <meshccl/meshccl.hpp>
#include <set>

#include "algorithms/names.hpp"
#include "algorithms/planner.hpp"
#include "perf/bench/device.hpp"
#include "perf/bench/measure.hpp"
#include "perf/bench/report.hpp"
#include "topology/file.hpp"

namespace meshccl::bench {
namespace {

template <class T>
std::vector<T> gather_from_all(Communicator& comm, const T& own) {
  static_assert(std::is_trivially_copyable_v<T>);
  std::vector<T> all(comm.size());
  comm.all_gather({&own, sizeof own, DataType::Uint8},
                  {all.data(), all.size() * sizeof own, DataType::Uint8});
  return all;
}

template <class T>
T largest_of_all(Communicator& comm, T value) {
  comm.all_reduce(std::span(&value, 1), std::span(&value, 1), ReduceOp::Max);
  return value;
}

// What one rank saw of one case, out of place and in place.
struct Observation {
  std::array<Timing, 2> timings{};
  std::array<char, 48> algorithm{};
  int steps = 0;
  double simulated_gbps = 0, bound_gbps = 0;
};

// nccl-tests' -a: rank 0's value, the mean, the least or the most.
double over_ranks(const std::vector<double>& values, int statistic) {
  if (statistic == 0) return values.front();
  if (statistic == 1) return summarize(values).mean;
  const auto range = std::minmax_element(values.begin(), values.end());
  return statistic == 2 ? *range.first : *range.second;
}

// A lab's rate limit allows a burst of 128 KiB or of 2 ms, whichever is more.
double longest_burst_us(const Topology& wiring) {
  double longest = 2000;
  for (const Cable& cable : wiring.cables) {
    if (!cable.standby)
      longest = std::max(longest, 8e6 * (128 << 10) / static_cast<double>(cable.speed));
  }
  return longest;
}

// One case before it is fitted to a group, whose size decides the count.
struct Point {
  Case what;
  std::size_t bytes = 0;

  Case for_group(int ranks) const {
    Case fitted = what;
    fitted.count = bytes / size_of(what.type) / blocks_in_size(what.kind.collective, ranks);
    return fitted;
  }
};

class Runner {
 public:
  explicit Runner(const Sweep& sweep) : sweep_(sweep), flags_(sweep.flags), report_{sweep} {
    join();
    make_groups();
    allocate_buffers();
    open_device();
    read_lab_wiring();
  }

  bool run() {
    print(format_header(report_));
    if (flags_.cycles == 0) {
      for (run_cycle(); report_.wrong() == 0; run_cycle()) report_.rows.clear();
    }
    for (int cycle = 0; cycle < flags_.cycles; ++cycle) run_cycle();
    const std::size_t peak = peak_memory_bytes();
    report_.own_memory_bytes = largest_of_all(world_, peak - std::min(peak, buffer_bytes_));
    print(format_footer(report_));
    if (world_.rank() == 0) write_json();
    return report_.wrong() == 0;
  }

 private:
  Communicator& group() { return split_ ? split_ : world_; }
  int group_of(int rank) const { return sweep_.split ? sweep_.split->group_of(rank) : 0; }

  void print(const std::string& text) const {
    if (world_.rank() != 0 || flags_.json) return;
    std::fputs(text.c_str(), stdout);
    std::fflush(stdout);
  }

  void run_cycle() {
    for (const Kind kind : sweep_.kinds) {
      print(format_columns(report_, kind));
      for (const Point& point : points(kind)) add_rows(point, observe(point));
    }
  }

  void join() {
    Options options;
    if (flags_.timeout_seconds > 0) options.timeout = std::chrono::seconds(flags_.timeout_seconds);
    const double start = now_us();
    world_ = Communicator::from_env(options);
    report_.join_seconds = largest_of_all(world_, (now_us() - start) / 1e6);
    RankInfo own{::getpid()};
    ::gethostname(own.host.data(), own.host.size() - 1);
    report_.ranks = gather_from_all(world_, own);
    report_.topology = world_.topology();
    std::set<std::string> transports;
    for (const LinkCounters& link : world_.links()) {
      if (!link.standby && !link.transport.empty()) transports.insert(link.transport);
    }
    report_.transports.assign(transports.begin(), transports.end());
    // Now, so that a bad path is not found only after a long run.
    if (world_.rank() == 0 && !flags_.json_file.empty()) save(flags_.json_file, "", std::ios::app);
  }

  void make_groups() {
    for (int rank = 0; rank < world_.size(); ++rank) groups_[group_of(rank)].push_back(rank);
    if (sweep_.split) split_ = world_.split(group_of(world_.rank()), world_.rank());
    int smallest = world_.size();
    for (const auto& entry : groups_) smallest = std::min<int>(smallest, entry.second.size());
    if (sweep_.root.value_or(0) >= smallest) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("-r is {}; give a rank below {}", sweep_.root.value_or(0), smallest));
    }
    for (int root = 0; root < smallest; ++root) {
      if (root == sweep_.root.value_or(root)) roots_.push_back(root);
    }
  }

  std::vector<Point> points(Kind kind) const {
    const bool is_barrier = kind.collective == Collective::Barrier;
    std::vector<Point> all;
    for (const auto& [type, op] : types_and_ops(sweep_, kind)) {
      for (const int root : kind.has_root() ? roots_ : std::vector{0}) {
        for (const std::size_t bytes : is_barrier ? std::vector<std::size_t>{0} : sweep_.sizes) {
          all.push_back({{kind, 0, type, op, root}, bytes});
        }
      }
    }
    return all;
  }

  std::size_t offset_of(const Case& what) const { return flags_.unaligned * size_of(what.type); }

  void allocate_buffers() {
    for (const Kind kind : sweep_.kinds) {
      for (const Point& point : points(kind)) {
        Case what = point.for_group(group().size());
        what.in_place = !sweep_.out_of_place;
        const CaseBuffers buffers(what, group().rank(), group().size());
        buffer_bytes_ =
            std::max(buffer_bytes_, offset_of(what) + buffers.bytes() * flags_.aggregated);
      }
    }
    const std::size_t page = ::sysconf(_SC_PAGESIZE), memory = ::sysconf(_SC_PHYS_PAGES) * page;
    buffer_bytes_ = (buffer_bytes_ / page + 1) * page;
    if (buffer_bytes_ < memory) {
      buffer_ = flags_.registered != 0 && !flags_.on_gpu()
                    ? group().allocate(buffer_bytes_)
                    : std::shared_ptr<void>(std::aligned_alloc(page, buffer_bytes_), std::free);
    }
    if (!buffer_) {
      throw Error(ErrorCode::System,
                  fmt::format("cannot get {} MiB for buffers on a host with {} MiB; give a smaller "
                              "size, or --placement in",
                              buffer_bytes_ >> 20, memory >> 20));
    }
    std::memset(buffer_.get(), 1, buffer_bytes_);  // So that no page fault is timed.
  }

  void open_device() {
    if (!flags_.on_gpu()) {
      device_ = std::make_unique<HostDevice>(group());
      return;
    }
    RankInfo own = report_.ranks[world_.rank()];
    const auto local_rank =
        std::count_if(report_.ranks.begin(), report_.ranks.begin() + world_.rank(),
                      [&](const RankInfo& other) { return other.host == own.host; });
    device_ = make_cuda_device(group(), {static_cast<std::byte*>(buffer_.get()), buffer_bytes_},
                               static_cast<int>(local_rank), flags_);
    device_->name().copy(own.gpu.data(), own.gpu.size() - 1);
    report_.ranks = gather_from_all(world_, own);
  }

  // The library plans on what it measured; its share is of what the lab really provides.
  void read_lab_wiring() {
    const char* path = std::getenv("MESHCCL_LAB_WIRING");
    if (path == nullptr || *path == '\0' || group().rank() != 0) return;
    try {
      const Topology wiring = load_topology(path);
      if (wiring.ranks() != world_.size()) return;
      true_planner_.emplace(std::make_shared<const Network>(build_network(wiring)),
                            groups_[group_of(world_.rank())]);
      report_.lab_wiring = format_topology(wiring);
      report_.burst_us = longest_burst_us(wiring);
    } catch (const Error& error) {
      fmt::print(stderr, "meshccl bench: the lab's wiring has no bound: {}\n", error.what());
    }
  }

  Timing time_calls() {
    const bool replays = flags_.graph_launches > 0;
    const bool waits = !flags_.on_gpu() || flags_.blocking != 0 || flags_.per_iteration != 0;
    const double calls_per_round = flags_.aggregated * (replays ? flags_.iterations : 1);
    std::vector<double> samples(flags_.timed_rounds());
    double in_calls = 0;
    for (int i = 0; i < flags_.warm_ups; ++i) device_->start();
    device_->finish();
    device_->capture(replays ? flags_.iterations : 0);
    world_.barrier();
    double start = now_us();
    for (double& sample : samples) {
      device_->start();
      double end = now_us();
      in_calls += (end - start) / calls_per_round;
      if (flags_.on_gpu() && (waits || &sample == &samples.back())) {
        device_->finish();
        end = now_us();
      }
      sample = (end - start) / calls_per_round;
      start = end;
      if (!flags_.pauses()) continue;
      group().barrier();
      start = now_us();
    }
    // No rank may start to check, and take a shared core or cable, while another is being timed.
    world_.barrier();
    const Summary kept =
        waits ? summarize({samples.begin() + flags_.skipped_iterations, samples.end()}) : Summary{};
    return {summarize(samples).mean, kept.median, kept.p99, in_calls / flags_.timed_rounds()};
  }

  Timing measure(Case what) {
    std::vector<CaseBuffers> cases;
    std::vector<Call> calls;
    std::size_t used = offset_of(what), wrong = 0;
    for (int i = 0; i < flags_.aggregated; ++i) {
      what.seed = ++cases_run_;
      CaseBuffers& buffers = cases.emplace_back(what, group().rank(), group().size());
      buffers.bind(static_cast<std::byte*>(buffer_.get()) + used);
      used += buffers.bytes();
      calls.insert(calls.end(), buffers.calls().begin(), buffers.calls().end());
    }
    const auto prepare = [&] {
      for (const CaseBuffers& buffers : cases) buffers.prepare();
      device_->upload();
    };
    const auto check = [&] {
      device_->download();
      for (const CaseBuffers& buffers : cases) wrong += buffers.count_wrong();
    };
    device_->set_calls(calls, used);
    // With -G the checked iterations are replays too, so that in-place results of a graph count.
    device_->capture(flags_.graph_launches > 0 ? 1 : 0);
    for (int i = 0; i < flags_.checks; ++i) {
      prepare();
      device_->start();
      device_->finish();
      check();
    }
    prepare();
    Timing timing = time_calls();
    if (flags_.checks > 0 && !what.in_place) check();
    if (flags_.checks > 0) timing.wrong = wrong;
    return timing;
  }

  void explain(const Case& what, Observation& seen) {
    const Collective collective = what.kind.collective;
    const int ranks = group().size(), peer = collective == Collective::Send ? 1 % ranks : what.root;
    const Explanation plan =
        group().explain(collective, Row{what, 0, ranks}.bytes(), what.type, peer);
    plan.algorithm.copy(seen.algorithm.data(), seen.algorithm.size() - 1);
    seen.steps = plan.steps;
    // The bounds are for equal blocks.
    if (ranks == 1 || collective == Collective::Barrier || what.kind.spread != Spread::Equal)
      return;
    seen.simulated_gbps = plan.algbw_gbps;
    seen.bound_gbps =
        true_planner_ ? true_planner_->bound(collective, what.root) / 1e9 : plan.bound_gbps;
  }

  Observation observe(const Point& point) {
    Case what = point.for_group(group().size());
    Observation seen;
    if (sweep_.runs_out_of_place(what.kind)) seen.timings[0] = measure(what);
    what.in_place = true;
    if (sweep_.runs_in_place(what.kind)) seen.timings[1] = measure(what);
    if (group().rank() == 0) explain(what, seen);
    return seen;
  }

  Timing combine(const std::vector<Observation>& all, const std::vector<int>& members,
                 int placement) const {
    Timing combined;
    for (const auto field :
         {&Timing::mean_us, &Timing::median_us, &Timing::p99_us, &Timing::in_calls_us}) {
      std::vector<double> values;
      values.reserve(members.size());
      for (const int rank : members) values.push_back(all[rank].timings[placement].*field);
      combined.*field = over_ranks(values, flags_.average);
    }
    for (const int rank : members) {
      if (const auto wrong = all[rank].timings[placement].wrong)
        combined.wrong = combined.wrong.value_or(0) + *wrong;
    }
    return combined;
  }

  void add_rows(const Point& point, const Observation& own) {
    const std::vector<Observation> all = gather_from_all(world_, own);
    for (const auto& [number, members] : groups_) {
      const Observation& first = all[members.front()];
      const int ranks = static_cast<int>(members.size());
      Row row{
          point.for_group(ranks), number,          ranks, {}, first.algorithm.data(), first.steps,
          first.simulated_gbps,   first.bound_gbps};
      if (sweep_.runs_out_of_place(row.what.kind)) row.timings[0] = combine(all, members, 0);
      if (sweep_.runs_in_place(row.what.kind)) row.timings[1] = combine(all, members, 1);
      print(format_row(report_, row));
      report_.rows.push_back(std::move(row));
    }
  }

  static void save(const std::string& path, const std::string& text, std::ios::openmode mode) {
    std::ofstream file(path, mode);
    if (!(file << text << std::flush)) {
      throw Error(ErrorCode::System,
                  fmt::format("cannot write {}: {}", path, std::strerror(errno)));
    }
  }

  void write_json() const {
    if (flags_.json) std::fputs(format_json(report_).c_str(), stdout);
    if (!flags_.json_file.empty()) save(flags_.json_file, format_json(report_), std::ios::trunc);
  }

  const Sweep& sweep_;
  const Flags& flags_;
  Report report_;
  Communicator world_, split_;
  std::map<int, std::vector<int>> groups_;
  std::vector<int> roots_;
  std::shared_ptr<void> buffer_;
  std::size_t buffer_bytes_ = 0;
  std::unique_ptr<Device> device_;
  std::optional<Planner> true_planner_;
  std::uint64_t cases_run_ = 0;
};

}  // namespace

bool run_sweep(const Sweep& sweep) { return Runner(sweep).run(); }

}  // namespace meshccl::bench
