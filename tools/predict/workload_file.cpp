#include <fmt/format.h>
#include <toml++/toml.h>
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <meshccl/error.hpp>
#include <set>
#include <utility>

#include "algorithms/names.hpp"
#include "tools/predict/workload.hpp"
#include "topology/import/nesting.hpp"
#include "topology/import/text.hpp"
#include "topology/units.hpp"

namespace meshccl::predict {
namespace {

constexpr int kWorkloadFormatVersion = 1;
constexpr std::size_t kMaxWorkloadTables = 256;

// The compute times are round guesses; a file gives real ones.
constexpr std::pair<std::string_view, std::string_view> kPresets[] = {
    {"tp-decode", R"(compute = "100ms"
call = [{collective = "allreduce", size = "48K", count = 100}])"},
    {"dp-train", R"(compute = "1s"
scaling = "weak"
call = [{collective = "allreduce", size = "25M", count = 80, overlap = true}])"},
    {"tp2-dp", R"(compute = "100ms"
scaling = "weak"
group = [{name = "model", size = 2}, {name = "data"}]
call = [{group = "model", collective = "allreduce", size = "4M", count = 32},
        {group = "data", collective = "allreduce", size = "25M", count = 80}])"},
};

class WorkloadReader {
 public:
  explicit WorkloadReader(const std::string& source) : source_(source) {}

  Workload read(const toml::table& root) {
    const toml::node* version = root.get("version");
    if (version != nullptr && whole(*version, 0, 1'000'000) != kWorkloadFormatVersion) {
      fail(*version,
           fmt::format("this meshccl reads workloads of version {} only", kWorkloadFormatVersion));
    }
    allow_keys(root, " version name compute scaling group call ");
    workload_.name = text(root, "name", source_.substr(source_.rfind('/') + 1));
    workload_.compute_seconds = seconds(root, "compute");
    const std::string scaling = fold_case(text(root, "scaling", "strong"));
    if (scaling != "strong" && scaling != "weak") {
      fail(*root.get("scaling"), R"(scaling is "strong" (ranks share the compute) or "weak")");
    }
    workload_.weak = scaling == "weak";
    for_each_table(root, "group", &WorkloadReader::add_group);
    for_each_table(root, "call", &WorkloadReader::add_call);
    if (workload_.calls.empty()) fail(root, "a workload needs at least one [[call]]");
    return std::move(workload_);
  }

 private:
  [[noreturn]] void fail(const toml::node& where, const std::string& why) const {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{}, line {}: {}", source_, where.source().begin.line, why));
  }

  void allow_keys(const toml::table& table, std::string_view keys) const {
    for (const auto& entry : table) {
      if (keys.find(fmt::format(" {} ", entry.first.str())) != std::string_view::npos) continue;
      fail(entry.second, fmt::format("unknown key \"{}\"; here there can be: {}", entry.first.str(),
                                     trim_blanks(keys)));
    }
  }

  void for_each_table(const toml::table& root, std::string_view key,
                      void (WorkloadReader::*add)(const toml::table&)) {
    const toml::node* list = root.get(key);
    if (list == nullptr) return;
    if (!list->is_array_of_tables() || list->as_array()->size() > kMaxWorkloadTables) {
      fail(*list,
           fmt::format("expected up to {} tables, each headed [[{}]]", kMaxWorkloadTables, key));
    }
    for (const toml::node& table : *list->as_array()) (this->*add)(*table.as_table());
  }

  // Without a `fallback` the key is required.
  std::string text(const toml::table& table, std::string_view key,
                   const std::optional<std::string>& fallback = {}) const {
    const toml::node* node = table.get(key);
    if (node == nullptr && fallback) return *fallback;
    if (node == nullptr) fail(table, fmt::format("\"{}\" is missing", key));
    if (node->is_integer()) return std::to_string(node->as_integer()->get());
    if (!node->is_string()) fail(*node, fmt::format("write \"{}\" in quotes", key));
    return std::string(trim_blanks(node->as_string()->get()));
  }

  template <class Value>
  Value parsed(const toml::table& table, std::string_view key,
               Value (*parse)(std::string_view)) const {
    const std::string written = text(table, key);
    try {
      return parse(written);
    } catch (const Error& error) {
      fail(*table.get(key), error.what());
    }
  }

  int whole(const toml::node& node, int least, int most) const {
    int value = node.is_number() ? node.value_or(-1) : -1;
    const std::string_view quoted = node.value_or(std::string_view());
    if (std::from_chars(quoted.begin(), quoted.end(), value).ptr != quoted.end()) value = -1;
    if (value >= least && value <= most) return value;
    fail(node, fmt::format("expected a whole number from {} to {}", least, most));
  }

  double seconds(const toml::table& table, std::string_view key) const {
    constexpr std::pair<std::string_view, double> kUnits[] = {
        {"s", 1}, {"sec", 1}, {"ms", 1e-3}, {"us", 1e-6}, {"µs", 1e-6}, {"μs", 1e-6}};
    const std::string written = fold_case(text(table, key, "0s"));
    char* end = nullptr;
    const double number = std::strtod(written.c_str(), &end);
    for (const auto& unit : kUnits) {
      if (end != written.c_str() && trim_blanks(end) == unit.first && number >= 0 && number < 1e9) {
        return number * unit.second;
      }
    }
    fail(*table.get(key),
         fmt::format(R"("{}" is not a time; write it like "20ms" or "1.5s")", written));
  }

  int find_group(const std::string& name) const {
    for (int i = 0; i < static_cast<int>(workload_.groups.size()); ++i) {
      if (fold_case(workload_.groups[i].name) == fold_case(name)) return i;
    }
    return WorkloadCall::kAllRanks;
  }

  Partition listed_ranks(const toml::node& lists) const {
    constexpr const char* kForm = "write ranks as lists in a list: [[0, 1], [2, 3]]";
    if (!lists.is_array() || lists.as_array()->empty()) fail(lists, kForm);
    Partition parts;
    std::set<Rank> seen;
    for (const toml::node& list : *lists.as_array()) {
      if (!list.is_array() || list.as_array()->empty()) fail(list, kForm);
      parts.emplace_back();
      for (const toml::node& node : *list.as_array()) {
        const Rank rank = parts.back().emplace_back(whole(node, 0, kMaxRanks - 1));
        if (!seen.insert(rank).second) fail(node, fmt::format("rank {} is listed twice", rank));
      }
    }
    return parts;
  }

  void add_group(const toml::table& table) {
    allow_keys(table, " name size ranks ");
    WorkloadGroup group{text(table, "name")};
    if (find_group(group.name) >= 0) fail(table, "another group has this name");
    if (const toml::node* ranks = table.get("ranks")) {
      if (table.contains("size")) fail(table, "give a group a size or its ranks, not both");
      group.ranks = listed_ranks(*ranks);
    } else if (const toml::node* size = table.get("size")) {
      group.size = whole(*size, 1, kMaxRanks);
    } else if (std::exchange(has_open_axis_, true)) {
      fail(table, "only one group may leave out its size");
    }
    workload_.groups.push_back(std::move(group));
  }

  void add_call(const toml::table& table) {
    allow_keys(table, " collective size count group overlap ");
    WorkloadCall call{parsed(table, "collective", parse_collective)};
    if (call.collective == Collective::Receive) call.collective = Collective::Send;
    if (call.collective != Collective::Barrier) call.bytes = parsed(table, "size", parse_size);
    if (const toml::node* count = table.get("count")) call.count = whole(*count, 1, 1'000'000'000);
    if (const toml::node* overlap = table.get("overlap")) {
      if (!overlap->is_boolean()) fail(*overlap, "overlap is true or false, with no quotes");
      call.overlap = overlap->as_boolean()->get();
    }
    const std::string group = text(table, "group", "all");
    call.group = find_group(group);
    if (call.group < 0 && fold_case(group) != "all") {
      fail(*table.get("group"), fmt::format("there is no [[group]] named \"{}\"", group));
    }
    workload_.calls.push_back(call);
  }

  const std::string& source_;
  Workload workload_;
  bool has_open_axis_ = false;
};

}  // namespace

Workload parse_workload(std::string_view text, const std::string& source) {
  // The most tables that a workload may have, each listing every rank, take less than this.
  constexpr std::size_t kMaxWorkloadBytes = 1 << 20;
  if (text.size() > kMaxWorkloadBytes) {
    throw Error(ErrorCode::InvalidArgument, source + ": the limit of a workload is 1 MiB");
  }
  check_nesting(text, Syntax::Toml, source);
  try {
    return WorkloadReader(source).read(toml::parse(text));
  } catch (const toml::parse_error& error) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{}, line {}: a workload is TOML, and this is not: {}", source,
                            error.source().begin.line, error.description()));
  }
}

Workload load_workload(const std::string& preset_or_file) {
  std::string names;
  for (const auto& preset : kPresets) {
    if (preset.first == fold_case(preset_or_file))
      return parse_workload(preset.second, preset_or_file);
    names += fmt::format(" {}", preset.first);
  }
  if (access(preset_or_file.c_str(), F_OK) != 0) {
    throw Error(
        ErrorCode::InvalidArgument,
        fmt::format("\"{}\" is neither a file nor one of the presets:{}", preset_or_file, names));
  }
  return parse_workload(read_text_file(preset_or_file), preset_or_file);
}

}  // namespace meshccl::predict
