// Launchers and container tools put a prefix on each line, so nothing here is found by its place in
// a line. A row is found by its size, count and type:
//
//   size count type [redop] [root] time algbw busbw wrong time algbw busbw wrong ...
#include "tools/compare/perf_log.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <functional>
#include <meshccl/error.hpp>
#include <set>
#include <utility>

#include "algorithms/names.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"

namespace meshccl::compare {
namespace {

using LogWords = std::vector<std::string_view>;

constexpr std::size_t kMaxLogRows = 100'000;
// A row is far shorter, whatever its prefix. The rest of a longer line is other output.
constexpr std::size_t kScannedBytes = 2048;

bool is_whole(std::string_view word) {
  return !word.empty() && word.find_first_not_of("0123456789") == std::string_view::npos;
}

std::optional<double> number_in(std::string_view word) {
  const std::string text(word);
  char* end = nullptr;
  const double value = std::strtod(text.c_str(), &end);
  return *end == 0 && has_digit(word) ? std::optional(value) : std::nullopt;
}

// Returns the size of a type that nccl-tests or bench prints, or 0 for any other word.
double element_bytes(std::string_view type) {
  if (is_listed(type, " int8 uint8 char bool f8e4m3 f8e5m2 fp8_e4m3 fp8_e5m2 ")) return 1;
  if (is_listed(type, " half bfloat16 bf16 float16 int16 uint16 ")) return 2;
  if (is_listed(type, " float float32 int int32 uint32 ")) return 4;
  return is_listed(type, " double float64 int64 uint64 ") ? 8 : 0;
}

struct LogRow {
  int line = 0;
  double bytes = 0, time_us = 0;
  std::string algorithm = {};
  // What the row shows of its collective.
  double blocks = 0;  // The size over the count's bytes: 1, or the number of ranks.
  bool reduces = false, rooted = false;
  std::optional<bool> checks_in_place = {};
  std::optional<double> bus_factor = {};
};

struct LogTable {
  std::optional<std::string> name;  // From a banner, which is certain.
  std::set<Collective> mentioned;   // Those whose programs the log names just above the table.
  std::vector<LogRow> rows;
};

// Send stands for sendrecv_perf, which prints the columns of an allreduce.
bool could_print(Collective collective, const LogRow& row, bool in_blocks, int ranks) {
  using enum Collective;
  const bool reduces =
      collective == AllReduce || collective == Reduce || collective == ReduceScatter;
  const bool rooted = collective == Broadcast || collective == Reduce || collective == Gather ||
                      collective == Scatter;
  if (rooted != row.rooted || (reduces != row.reduces && collective != Send)) return false;
  // Old versions give the whole count of an all-to-all, and new ones that of a block.
  if (in_blocks != (blocks_in_size(collective, 2) == 2) && collective != AllToAll) return false;
  // These two have no in-place form, so nccl-tests prints no count of wrong elements for it.
  const bool in_place = collective != AllToAll && collective != Send;
  if (row.checks_in_place && *row.checks_in_place != in_place) return false;
  return !row.bus_factor || ranks < 2 ||
         (collective != AllReduce && collective != Send && in_blocks) ||
         std::abs(*row.bus_factor / bus_factor(collective, ranks) - 1) < 0.1;
}

class LogReader {
 public:
  LogReader(const std::string& source, std::optional<Collective> stated)
      : source_(source), stated_(stated) {}

  PerfLog read(std::string_view text) {
    while (!text.empty()) {
      ++line_;
      const std::string_view whole = take_line(text).substr(0, kScannedBytes);
      if (whole.size() < 12) continue;
      // NCCL's own messages can land in the middle of a row.
      const std::size_t message = std::min(whole.find(" NCCL INFO"), whole.find(" NCCL WARN"));
      const std::string line = fold_case(whole.substr(0, message));
      const LogWords words = split_words(line, " \t#:|\"\\");
      if (!read_row(words, message != std::string_view::npos)) read_remark(words);
    }
    finish_table();
    return std::move(log_);
  }

 private:
  [[noreturn]] void refuse(int line, const std::string& why) const {
    throw Error(ErrorCode::InvalidArgument, fmt::format("{}, line {}: {}", source_, line, why));
  }

  // Returns the table that a heading or a name belongs to: the next, if this one has its rows.
  LogTable& coming_table() {
    if (!table_.rows.empty()) finish_table();
    return table_;
  }

  void read_remark(const LogWords& words) {
    const auto word = [&](std::size_t i) { return i < words.size() ? words[i] : ""; };
    for (std::size_t i = 0; i < words.size(); ++i) {
      if (words[i] == "rank" && is_whole(word(i + 1)) && is_listed(word(i + 2), " group pid ")) {
        if (word(i + 2) == "group" && is_whole(word(i + 3)) && word(i + 3) != "0") {
          refuse(line_, "this job was split into groups; give a run of all ranks in one group");
        }
        const int rank = static_cast<int>(std::min(number_in(word(i + 1)).value_or(0), 1e6));
        coming_table();
        if (std::exchange(ranks_are_used_, false)) ranks_ = 0;
        ranks_ = std::max(ranks_, rank + 1);
      } else if (const std::size_t perf = words[i].rfind("_perf"); perf != std::string_view::npos) {
        read_program(words[i].substr(0, perf), i > 0 ? words[i - 1] : "");
      } else if (word(i + 1) == "out-of-place" && is_bench_kind(words[i])) {
        coming_table().name = words[i];
      } else if (is_listed(words[i], " size bytes ") && word(i + 2) == "type") {
        read_headings({words.begin() + static_cast<std::ptrdiff_t>(i), words.end()});
      }
    }
  }

  static bool is_bench_kind(std::string_view word) {
    return word.starts_with("all") || is_listed(word, " barrier sendrecv ") ||
           predictable_collective(word.substr(0, word.size() - (word.ends_with('v') ? 1 : 0)));
  }

  void read_program(std::string_view path, std::string_view before) {
    const std::string_view name = path.substr(path.find_last_of("/'=(") + 1);
    if (before == "starting") {
      coming_table().name = name;
    } else if (before != "concluded") {
      if (name == "sendrecv") coming_table().mentioned.insert(Collective::Send);
      if (const auto named = predictable_collective(name)) coming_table().mentioned.insert(*named);
    }
  }

  void read_headings(const LogWords& words) {
    coming_table();
    const auto has = [&](std::string_view word) {
      return std::find(words.begin(), words.end(), word) != words.end();
    };
    if (has("cputime")) refuse(line_, "these are the processor's times; run it again without -C 1");
    has_root_column_ = has("root");
    has_algorithm_column_ = has("algorithm");
    // The first versions head the size "bytes", and print milliseconds.
    microseconds_ = words[0] == "bytes" ? 1000 : 1;
  }

  bool starts_with_root(std::span<const std::string_view> cells) const {
    if (cells.empty() || (!is_whole(cells[0]) && cells[0] != "-1")) return false;
    return cells[0] == "-1" || has_root_column_.value_or(cells.size() % 4 != 0);
  }

  bool read_row(const LogWords& words, bool interrupted) {
    std::size_t at = 2;
    while (at < words.size() && (!is_whole(words[at - 2]) || !is_whole(words[at - 1]) ||
                                 element_bytes(words[at]) == 0)) {
      ++at;
    }
    if (at >= words.size()) return false;
    if (++rows_ > kMaxLogRows) refuse(line_, fmt::format("the limit is {} rows", kMaxLogRows));
    LogRow row{line_, number_in(words[at - 2]).value_or(0)};
    row.blocks =
        row.bytes / std::max(1.0, number_in(words[at - 1]).value_or(0) * element_bytes(words[at]));
    std::span<const std::string_view> cells = std::span(words).subspan(at + 1);
    // A message starts with "host:pid:tid [device]", and the host's name runs into the row.
    if (interrupted) cells = cells.first(cells.size() - std::min<std::size_t>(cells.size(), 4));
    if (!cells.empty() && !has_digit(cells[0]) && cells[0] != "n/a") {
      row.reduces = cells[0] != "none";
      cells = cells.subspan(1);
    }
    if (starts_with_root(cells)) {
      row.rooted = cells[0] != "-1";
      cells = cells.subspan(1);
    }
    if (cells.size() < 3) {
      log_.broken_lines.push_back(line_);
      return true;
    }
    read_times(cells, row);
    if (row.bytes > 0) table_.rows.push_back(std::move(row));
    return true;
  }

  void read_times(std::span<const std::string_view> cells, LogRow& row) const {
    if (cells.size() > 7 && number_in(cells[3])) row.checks_in_place = cells[7] != "n/a";
    if (cells.size() > 8 && has_algorithm_column_ && cells[8] != "n/a") row.algorithm = cells[8];
    if (cells[0] == "n/a" && cells.size() > 6) cells = cells.subspan(4);
    const std::optional<double> time = number_in(cells[0]);
    if (!time) refuse(line_, fmt::format("\"{}\" is not a time in microseconds", cells[0]));
    row.time_us = *time * microseconds_;
    // Rates have two decimals, so small ones give no ratio.
    const double rate = number_in(cells[1]).value_or(0);
    if (rate >= 0.5) row.bus_factor = number_in(cells[2]).value_or(0) / rate;
  }

  std::optional<Collective> infer_collective(bool in_blocks, int ranks) const {
    using enum Collective;
    std::vector<Collective> possible = {AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast,
                                        Reduce,    Gather,    Scatter,       Send};
    std::erase_if(possible, [&](Collective collective) {
      return std::any_of(table_.rows.begin(), table_.rows.end(), [&](const LogRow& row) {
        return !could_print(collective, row, in_blocks, ranks);
      });
    });
    const auto is_mentioned = [&](Collective one) { return table_.mentioned.contains(one); };
    if (std::any_of(possible.begin(), possible.end(), is_mentioned)) {
      std::erase_if(possible, std::not_fn(is_mentioned));
    }
    if (possible.size() == 1)
      return possible[0] == Send ? std::nullopt : std::optional(possible[0]);
    if (stated_ &&
        (possible.empty() || std::count(possible.begin(), possible.end(), *stated_) > 0)) {
      return stated_;
    }
    std::string names;
    for (const Collective one : possible) {
      names += fmt::format("{}{}", names.empty() ? ", and its columns fit " : " or ", name_of(one));
    }
    refuse(table_.rows[0].line,
           fmt::format("this table does not name its collective{}; say which with --collective",
                       names));
  }

  void finish_table() {
    if (!table_.rows.empty()) {
      const bool in_blocks = std::all_of(table_.rows.begin(), table_.rows.end(),
                                         [](const LogRow& row) { return row.blocks > 1.5; });
      const double blocks = std::min(table_.rows.back().blocks, 1e6);
      const int ranks = ranks_ == 0 && in_blocks ? static_cast<int>(std::lround(blocks)) : ranks_;
      const std::optional<Collective> collective =
          table_.name ? predictable_collective(*table_.name) : infer_collective(in_blocks, ranks);
      if (collective) keep_rows(*collective, ranks);
      ranks_are_used_ = true;
    }
    table_ = {};
  }

  void keep_rows(Collective collective, int ranks) {
    if (log_.ranks != 0 && ranks != 0 && ranks != log_.ranks) {
      refuse(table_.rows[0].line,
             fmt::format("this run has {} ranks, and an earlier one has {}; give each its own file",
                         ranks, log_.ranks));
    }
    log_.ranks = std::max(log_.ranks, ranks);
    for (LogRow& row : table_.rows) {
      log_.calls.push_back({collective, row.bytes, row.time_us, std::move(row.algorithm)});
    }
  }

  const std::string& source_;
  std::optional<Collective> stated_;
  PerfLog log_;
  LogTable table_;
  int line_ = 0;
  std::size_t rows_ = 0;
  int ranks_ = 0;                // Of the latest list of devices.
  bool ranks_are_used_ = false;  // A table has followed that list.
  std::optional<bool> has_root_column_;
  bool has_algorithm_column_ = false;
  double microseconds_ = 1;  // In one unit of the time column.
};

}  // namespace

PerfLog read_perf_log(std::string_view text, const std::string& source,
                      std::optional<Collective> stated) {
  return LogReader(source, stated).read(text);
}

std::optional<Collective> predictable_collective(std::string_view name) {
  std::string plain(trim_blanks(name));
  std::erase_if(plain, [](char c) { return c == '_' || c == '-'; });
  if (!is_listed(plain,
                 " allreduce allgather broadcast reduce reducescatter gather scatter alltoall ")) {
    return std::nullopt;
  }
  return parse_collective(plain);
}

}  // namespace meshccl::compare
