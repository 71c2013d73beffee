#include "perf/bench/options.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <meshccl/error.hpp>

#include "algorithms/names.hpp"
#include "lib/reduce/reduce.hpp"
#include "topology/units.hpp"

namespace meshccl::bench {
namespace {

constexpr std::size_t kDefaultBytes = 32 << 20;
constexpr std::size_t kMostBytes = std::size_t{1} << 44;
constexpr std::size_t kMostSizes = 100'000;
constexpr int kMostIterations = 100'000'000;
constexpr std::int64_t kMostCallsInGraph = 100'000;

void require_flag(bool holds, const std::string& message) {
  if (!holds) throw Error(ErrorCode::InvalidArgument, message);
}

void require_range(const char* flag, int value, int least, int most) {
  require_flag(value >= least && value <= most,
               fmt::format("{} is {}; give {} to {}", flag, value, least, most));
}

std::optional<int> whole_number(std::string_view text) {
  int value = 0;
  const auto result = std::from_chars(text.data(), text.data() + text.size(), value);
  if (result.ec != std::errc() || result.ptr != text.data() + text.size()) return std::nullopt;
  return value;
}

template <class Parse>
auto parse_list(std::string_view text, Parse parse) {
  std::vector<decltype(parse(text))> values;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t comma = std::min(text.find(',', start), text.size());
    values.push_back(parse(text.substr(start, comma - start)));
    start = comma + 1;
  }
  return values;
}

template <class Enum, class Parse>
std::vector<Enum> parse_list_or_all(std::string_view text, Parse parse, Enum last) {
  if (text != "all") return parse_list(text, parse);
  std::vector<Enum> values;
  for (int value = 0; value <= static_cast<int>(last); ++value) values.push_back(Enum(value));
  return values;
}

std::size_t parse_bytes(std::string_view text) {
  const std::size_t bytes = parse_size(text);
  require_flag(bytes <= kMostBytes, fmt::format("{} is past the largest size, 16T", text));
  return bytes;
}

std::vector<std::size_t> sizes_of(const Flags& flags) {
  if (!flags.sizes.empty()) return parse_list(flags.sizes, parse_bytes);
  std::size_t first = flags.min_bytes.empty() ? kDefaultBytes : parse_bytes(flags.min_bytes);
  const std::size_t last =
      flags.max_bytes.empty() ? std::max(first, kDefaultBytes) : parse_bytes(flags.max_bytes);
  if (flags.min_bytes.empty()) first = std::min(first, last);
  require_flag(first <= last, fmt::format("-b ({} bytes) is more than -e ({})", first, last));
  require_range("-f", flags.step_factor, 1, 1 << 16);
  const std::size_t step = parse_bytes(flags.step_bytes);
  require_flag(step > 0, "-i must be more than 0");
  std::vector<std::size_t> sizes;
  for (std::size_t size = first; size <= last;) {
    require_flag(sizes.size() < kMostSizes,
                 fmt::format("that is more than {} sizes; give a larger -i, or -f 2", kMostSizes));
    sizes.push_back(size);
    size = flags.step_factor > 1 ? std::max<std::size_t>(1, size * flags.step_factor) : size + step;
  }
  return sizes;
}

Split parse_split(const std::string& text) {
  const int number = whole_number(text.substr(std::min<std::size_t>(4, text.size()))).value_or(0);
  require_flag((text.starts_with("mod:") || text.starts_with("div:")) && number > 0,
               fmt::format("--split is \"{}\"; give mod:N or div:N, such as mod:2", text));
  return {text.starts_with("mod:"), number};
}

void check_numbers(const Flags& flags) {
  require_range("-n", flags.iterations, 1, kMostIterations);
  require_range("-w", flags.warm_ups, 0, kMostIterations);
  require_range("-m", flags.aggregated, 1, 1024);
  require_range("-c", flags.checks, 0, kMostIterations);
  require_range("-a", flags.average, 0, 3);
  require_range("-z", flags.blocking, 0, 3);
  require_range("-R", flags.registered, 0, 2);
  require_range("-T", flags.timeout_seconds, 0, 1'000'000);
  require_range("-N", flags.cycles, 0, kMostIterations);
  require_range("-G", flags.graph_launches, 0, kMostIterations);
  require_range("-u", flags.unaligned, 0, 1 << 20);
  require_range("-x", flags.cta_policy, 0, 2);
  require_range("-V", flags.device_ctas, 1, 128);
  require_range("-K", flags.skipped_iterations, 0,
                (flags.graph_launches > 0 ? flags.graph_launches : flags.iterations) - 1);
  for (const auto& [flag, value] : {std::pair{"-p", flags.parallel_init},
                                    {"-y", flags.null_stream},
                                    {"-C", flags.report_cpu_time},
                                    {"-S", flags.timestamps},
                                    {"-I", flags.per_iteration},
                                    {"-M", flags.memory_report},
                                    {"-U", flags.tuning}}) {
    require_range(flag, value, 0, 1);
  }
}

void check_combinations(const Flags& flags) {
  require_flag(flags.threads == 1 && flags.gpus == 1,
               "-t and -g can only be 1; start one process for each rank");
  require_flag(flags.device_implementation == 0 && flags.rma_contexts == 0,
               "-D and -H can only be 0, since they select NCCL's device and one-sided APIs");
  require_flag(flags.cycles != 0 || (!flags.json && flags.json_file.empty()),
               "-N 0 never ends, so it would write no JSON; give a number of cycles");
  require_flag(flags.on_gpu() || flags.device == "cpu",
               fmt::format("--device is \"{}\"; give cpu or cuda", flags.device));
  if (flags.graph_launches == 0) return;
  require_flag(flags.on_gpu(), "-G replays a CUDA graph; add --device cuda, or give -G 0");
  require_flag(flags.null_stream == 0, "CUDA cannot capture the null stream; give -y 0 with -G");
  require_flag(std::int64_t{flags.iterations} * flags.aggregated <= kMostCallsInGraph,
               fmt::format("-n times -m is more than the {} calls that one graph may hold; give a "
                           "smaller -n and a larger -G",
                           kMostCallsInGraph));
}

}  // namespace

Sweep read_flags(const Flags& flags) {
  check_numbers(flags);
  check_combinations(flags);
  Sweep sweep{flags};
  sweep.kinds =
      flags.collectives == "all" ? all_kinds() : parse_list(flags.collectives, parse_kind);
  sweep.sizes = sizes_of(flags);
  sweep.types = parse_list_or_all(flags.types, parse_data_type, DataType::Uint16);
  sweep.ops = parse_list_or_all(flags.ops, parse_reduce_op, ReduceOp::PreMulSum);
  for (const Kind kind : sweep.kinds) {
    require_flag(!types_and_ops(sweep, kind).empty(),
                 fmt::format("-o {} is not defined for -d {}", flags.ops, flags.types));
  }
  if (flags.root != "all" && flags.root != "-1") {
    sweep.root = whole_number(flags.root);
    require_flag(sweep.root.value_or(-1) >= 0,
                 fmt::format("-r is \"{}\"; give a rank, or all", flags.root));
  }
  sweep.out_of_place = flags.placement == "both" || flags.placement == "out";
  sweep.in_place = flags.placement == "both" || flags.placement == "in";
  require_flag(sweep.out_of_place || sweep.in_place,
               fmt::format("--placement is \"{}\"; give both, out or in", flags.placement));
  if (!flags.split.empty()) sweep.split = parse_split(flags.split);
  return sweep;
}

std::vector<std::pair<DataType, ReduceOp>> types_and_ops(const Sweep& sweep, Kind kind) {
  if (kind.collective == Collective::Barrier) return {{DataType::Uint8, ReduceOp::Sum}};
  std::vector<std::pair<DataType, ReduceOp>> pairs;
  for (const DataType type : sweep.types) {
    if (!kind.reduces()) pairs.emplace_back(type, ReduceOp::Sum);
    for (const ReduceOp op : sweep.ops) {
      if (kind.reduces() && reduce::can_reduce(type, op)) pairs.emplace_back(type, op);
    }
  }
  return pairs;
}

}  // namespace meshccl::bench
