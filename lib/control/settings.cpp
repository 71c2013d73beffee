#include "lib/control/settings.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cstdlib>
#include <numeric>
#include <utility>

#include "topology/import/text.hpp"

extern char** environ;  // NOLINT(readability-redundant-declaration): POSIX has it in no header.

namespace meshccl::control {
namespace {

// A setting's type: it reads text into a member, false if it cannot, and shows the member.
struct SettingType {
  std::string accepts;
  std::function<bool(Settings&, const std::string&)> read;
  std::function<std::string(const Settings&)> show;
};

struct SettingRow {
  const char* name;
  SettingType type;
  bool must_agree;
  const char* help;
};

std::vector<std::string> split_setting(const std::string& text, const char* separators) {
  std::vector<std::string> words;
  for (std::size_t start = 0; start < text.size();) {
    const std::size_t end = std::min(text.find_first_of(separators, start), text.size());
    if (end > start) words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

// `choices` are in the order of the enum's values.
template <class Enum>
SettingType choice_setting(Enum Settings::*member, const char* choices) {
  const std::vector<std::string> words = split_setting(choices, "|");
  return {
      choices,
      [=](Settings& settings, const std::string& text) {
        const auto found = std::find(words.begin(), words.end(), fold_case(text));
        if (found != words.end()) settings.*member = static_cast<Enum>(found - words.begin());
        return found != words.end();
      },
      [=](const Settings& settings) { return words[static_cast<std::size_t>(settings.*member)]; }};
}

SettingType flag_setting(bool Settings::*member) {
  return {"0|1",
          [=](Settings& settings, const std::string& text) {
            const std::string word = fold_case(text);
            settings.*member = word == "1" || word == "true" || word == "yes" || word == "on";
            return settings.*member || word == "0" || word == "false" || word == "no" ||
                   word == "off";
          },
          [=](const Settings& settings) { return std::string(settings.*member ? "1" : "0"); }};
}

// A default that is below `least` means unset, and shows as nothing.
template <class Number>
SettingType number_setting(Number Settings::*member, const char* name, const char* accepts,
                           int least, int most) {
  return {accepts,
          [=](Settings& settings, const std::string& text) {
            settings.*member = static_cast<Number>(parse_whole_number(name, text, least, most));
            return true;
          },
          [=](const Settings& settings) {
            return settings.*member < least ? "" : std::to_string(settings.*member);
          }};
}

SettingType text_setting(std::string Settings::*member, const char* accepts, bool hidden = false) {
  return {accepts,
          [=](Settings& settings, const std::string& text) {
            settings.*member = text;
            return true;
          },
          [=](const Settings& settings) {
            return hidden && !(settings.*member).empty() ? "(hidden)" : settings.*member;
          }};
}

// Reads "90", "1.5s", "500ms", "10m" or "2h". strtod would follow the caller's locale.
bool read_duration(const std::string& text, std::chrono::milliseconds& result) {
  double number = 0, scale = 1;
  bool fraction = false, digits = false;
  std::size_t at = 0;
  for (; at < text.size(); ++at) {
    if (text[at] == '.' && !fraction) {
      fraction = true;
    } else if (text[at] >= '0' && text[at] <= '9') {
      number = number * 10 + (text[at] - '0');
      scale *= fraction ? 10 : 1;
      digits = true;
    } else {
      break;
    }
  }
  const std::string unit =
      fold_case(text.substr(std::min(text.find_first_not_of(' ', at), text.size())));
  constexpr std::pair<const char*, double> kUnits[] = {{"", 1e3},  {"s", 1e3},   {"ms", 1},
                                                       {"m", 6e4}, {"min", 6e4}, {"h", 36e5}};
  constexpr double kYearInMs = 365 * 24 * 36e5;
  for (const auto& known : kUnits) {
    const double ms = number * known.second / scale;
    if (!digits || unit != known.first || !(ms <= kYearInMs) || (ms > 0 && ms < 1)) continue;
    result = std::chrono::milliseconds(static_cast<std::int64_t>(ms));
    return true;
  }
  return false;
}

SettingType duration_setting(std::chrono::milliseconds Settings::*member, bool may_be_zero) {
  return {may_be_zero ? "seconds, 500ms, 10m, 0" : "seconds, 500ms, 10m",
          [=](Settings& settings, const std::string& text) {
            return read_duration(text, settings.*member) &&
                   (may_be_zero || (settings.*member).count() > 0);
          },
          [=](const Settings& settings) {
            const auto ms = (settings.*member).count();
            return ms % 1000 == 0 ? fmt::format("{}s", ms / 1000) : fmt::format("{}ms", ms);
          }};
}

SettingType ignore_setting() {
  return {
      "names, such as wl*,eth2",
      [](Settings& settings, const std::string& text) {
        settings.ignore = split_setting(text, ", ");
        return true;
      },
      [](const Settings& settings) { return fmt::format("{}", fmt::join(settings.ignore, ",")); }};
}

SettingType provider_setting() {
  return {"auto|tcp|verbs",
          [](Settings& settings, const std::string& text) {
            const std::string word = fold_case(text);
            settings.provider = word == "auto" ? "" : word;
            return word == "auto" || word == "tcp" || word == "verbs";
          },
          [](const Settings& settings) {
            return settings.provider.empty() ? "auto" : settings.provider;
          }};
}

std::vector<SettingRow> setting_table() {
  return {
      {"MESHCCL_ALGORITHM", choice_setting(&Settings::algorithm, "auto|ring|tree|direct|packed"),
       true, "Forces one algorithm"},
      {"MESHCCL_TRANSPORT", choice_setting(&Settings::transport, "auto|verbs|fabric|tcp|shm"), true,
       "Forces one transport; an error if it is missing"},
      {"MESHCCL_TOPOLOGY", text_setting(&Settings::topology, "a file or a shape"), false,
       "The wiring to plan on, checked against the cables"},
      {"MESHCCL_REPRODUCIBLE", flag_setting(&Settings::reproducible), true,
       "Sums in rank order, for the same bits on any wiring"},
      {"MESHCCL_ROOT", text_setting(&Settings::root, "host:port"), false,
       "Where the ranks meet; overrides MASTER_ADDR and MASTER_PORT"},
      {"MESHCCL_SIZE", number_setting(&Settings::size, "MESHCCL_SIZE", "a count", 1, kMaxRanks),
       false, "The number of processes, where no launcher says"},
      {"MESHCCL_TOKEN", text_setting(&Settings::token, "any text", true), false,
       "A secret that a process needs to join from the environment"},
      {"MESHCCL_TIMEOUT", duration_setting(&Settings::timeout, true), false,
       "How long a call waits for a late rank; if set, joining too (else 90s); 0 for ever"},
      {"MESHCCL_PEER_TIMEOUT", duration_setting(&Settings::peer_timeout, false), true,
       "How long a rank may answer nothing before it counts as dead"},
      {"MESHCCL_IGNORE", ignore_setting(), false, "Interfaces that are never probed or planned on"},
      {"MESHCCL_PROVIDER", provider_setting(), true,
       "The libfabric provider under MESHCCL_TRANSPORT=fabric; auto heeds FI_PROVIDER"},
      {"MESHCCL_TRAFFIC_CLASS",
       number_setting(&Settings::traffic_class, "MESHCCL_TRAFFIC_CLASS", "0 to 255", 0, 255), false,
       "Marks RoCE packets for a lossless switch: 4 times the DSCP, plus ECN"},
      {"MESHCCL_SERVICE_LEVEL",
       number_setting(&Settings::service_level, "MESHCCL_SERVICE_LEVEL", "0 to 15", 0, 15), false,
       "InfiniBand's service level"},
      {"MESHCCL_SEND_ONLY", flag_setting(&Settings::send_only), true,
       "Uses UC queue pairs and plain sends even where verbs has more"},
      {"MESHCCL_THREADS", number_setting(&Settings::threads, "MESHCCL_THREADS", "a count", 1, 64),
       false, "The most threads for bulk work that one core cannot keep up with (else up to 4)"},
      {"MESHCCL_CUDA_POOL",
       number_setting(&Settings::cuda_pool, "MESHCCL_CUDA_POOL", "MiB, or 0", 0, 16384), false,
       "The pinned memory that large calls on CUDA streams share"},
      {"MESHCCL_CUDA_HOLD", duration_setting(&Settings::cuda_hold, false), false,
       "How long a failed call holds its CUDA stream before its kernel traps"},
      {"MESHCCL_LOG", choice_setting(&Settings::log, "error|warn|info|debug"), false,
       "What is written to stderr"},
      {"MESHCCL_TRACE", text_setting(&Settings::trace, "a folder"), false,
       "Writes a Perfetto trace for each rank there"},
  };
}

std::size_t spelling_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string environment_text(const char* name) {
  const char* value = std::getenv(name);
  const std::string text = value == nullptr ? "" : value;
  constexpr const char* kBlanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(kBlanks);
  if (first == std::string::npos) return {};
  return text.substr(first, text.find_last_not_of(kBlanks) + 1 - first);
}

int parse_whole_number(const std::string& what, const std::string& text, int least, int most) {
  int number = 0;
  const char* const end = text.data() + text.size();
  const std::from_chars_result result = std::from_chars(text.data(), end, number);
  if (result.ec != std::errc() || result.ptr != end || number < least || number > most) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} is \"{}\"; it takes a whole number from {} to {}", what, text,
                            least, most));
  }
  return number;
}

Settings read_settings() {
  Settings settings;
  for (const SettingRow& row : setting_table()) {
    const std::string text = environment_text(row.name);
    if (!text.empty() && !row.type.read(settings, text)) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("{} is \"{}\"; it takes {}", row.name, text, row.type.accepts));
    }
  }
  if (!environment_text("MESHCCL_TIMEOUT").empty()) settings.join_timeout = settings.timeout;
  const std::string provider = environment_text("FI_PROVIDER");
  if (settings.transport == TransportKind::Fabric && settings.provider.empty() &&
      (provider == "tcp" || provider == "verbs")) {
    settings.provider = provider;
  }
  if (settings.transport == TransportKind::Fabric &&
      (settings.traffic_class != 0 || settings.service_level != 0)) {
    throw Error(ErrorCode::InvalidArgument,
                "only verbs can set MESHCCL_TRAFFIC_CLASS and MESHCCL_SERVICE_LEVEL; unset them, "
                "or MESHCCL_TRANSPORT=fabric");
  }
  return settings;
}

std::vector<SettingInfo> describe_settings(const Settings& settings) {
  std::vector<SettingInfo> rows;
  for (const SettingRow& row : setting_table()) {
    rows.push_back({row.name, row.type.show(settings), row.type.show({}), row.type.accepts,
                    row.help, row.must_agree});
  }
  return rows;
}

std::vector<std::string> misspelt_settings() {
  std::vector<std::string> warnings;
  const std::vector<SettingRow> table = setting_table();
  for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
    const std::string_view line = *entry;
    const std::string_view name = line.substr(0, line.find('='));
    const auto is_it = [&](const SettingRow& row) { return name == row.name; };
    if (!name.starts_with("MESHCCL_") || std::any_of(table.begin(), table.end(), is_it)) continue;
    for (const SettingRow& row : table) {
      const bool is_short_for = name.size() >= 12 && std::string_view(row.name).starts_with(name);
      if (is_short_for || spelling_distance(name, row.name) <= 2) {
        warnings.push_back(fmt::format("{} is not a setting; did you mean {}?", name, row.name));
        break;
      }
    }
  }
  return warnings;
}

}  // namespace meshccl::control
