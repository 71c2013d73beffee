#include "tools/launch/hosts.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <meshccl/error.hpp>
#include <sstream>

#include "topology/import/json.hpp"
#include "topology/import/text.hpp"
#include "topology/topology.hpp"

namespace meshccl::launch {
namespace {

[[noreturn]] void refuse_hosts(const std::string& where, const std::string& cause) {
  throw Error(ErrorCode::InvalidArgument, where + ": " + cause);
}

int parse_slots(std::string_view text, const std::string& where) {
  int slots = 0;
  const char* const end = text.data() + text.size();
  if (std::from_chars(text.data(), end, slots).ptr != end || slots < 1) {
    refuse_hosts(where, fmt::format("\"{}\" is no number of slots; give 1 or more. A port for ssh "
                                    "belongs in ~/.ssh/config",
                                    text));
  }
  return slots;
}

// HOST or HOST:SLOTS. An IPv6 address needs brackets only if slots follow it.
HostEntry parse_host(std::string_view word, const std::string& where) {
  HostEntry entry{std::string(word)};
  const std::size_t colon = word.rfind(':');
  if (colon != std::string_view::npos && (word.find(':') == colon || word[colon - 1] == ']')) {
    entry = {std::string(word.substr(0, colon)), parse_slots(word.substr(colon + 1), where)};
  }
  std::erase_if(entry.login, [](char letter) { return letter == '[' || letter == ']'; });
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter >= 0x80 ||
           std::string_view("._-@:%+").find(static_cast<char>(letter)) != std::string_view::npos;
  };
  // ssh would take a leading dash for an option.
  if (entry.login.empty() || entry.login.front() == '-' ||
      !std::all_of(entry.login.begin(), entry.login.end(), is_allowed)) {
    refuse_hosts(where, fmt::format("\"{}\" is no host name; write HOST or USER@HOST", word));
  }
  return entry;
}

std::vector<std::string> words_of(std::string_view line) {
  std::string spaced;
  for (const char letter : line) {
    if (letter == '=') {
      spaced += " = ";
    } else {
      spaced += letter == ',' || letter == ';' ? ' ' : letter;
    }
  }
  std::istringstream stream(spaced);
  return {std::istream_iterator<std::string>(stream), {}};
}

HostEntry parse_host_line(const std::vector<std::string>& words, const std::string& where) {
  HostEntry entry = parse_host(words.front(), where);
  for (std::size_t i = 1; i < words.size(); i += 3) {
    const std::string key = fold_case(words[i]);
    const bool is_limit = key == "max_slots" || key == "max-slots";
    const bool is_slots = key == "slots" || key == "cpu" || key == "count";
    if (i + 2 >= words.size() || words[i + 1] != "=" || !(is_limit || is_slots)) {
      refuse_hosts(where, fmt::format("cannot read \"{}\"; write one host a line, as HOST or HOST "
                                      "slots=N, and start a comment with #",
                                      words[i]));
    }
    const int number = parse_slots(words[i + 2], where);
    if (is_slots || !entry.slots) entry.slots = number;
  }
  return entry;
}

HostList parse_mlx_hosts(const std::string& text, const std::string& source) {
  HostList list;
  try {
    const auto file = parse_json(text, source);
    const nlohmann::json& hosts = file.is_object() ? json_member(file, "hosts") : file;
    for (const nlohmann::json& host : hosts) {
      const std::string where = fmt::format("{}, host {}", source, list.entries.size());
      const nlohmann::json& login = host.is_string() ? host : json_member(host, "ssh");
      if (!login.is_string()) refuse_hosts(where, "it needs a name, as in \"ssh\": \"mac-1\"");
      const nlohmann::json& addresses = json_member(host, "ips");
      if (list.entries.empty() && !addresses.empty()) {
        list.first_address = trim_blanks(addresses.front().get<std::string>());
      }
      list.entries.push_back(parse_host(trim_blanks(login.get<std::string>()), where));
    }
    for (const nlohmann::json& variable : json_member(file, "envs")) {
      list.variables.push_back(variable.get<std::string>());
    }
  } catch (const nlohmann::json::exception& error) {
    const std::string what = error.what();
    refuse_hosts(source, "it is no MLX hostfile:" + what.substr(what.find(']') + 1));
  }
  return list;
}

}  // namespace

HostList parse_hosts(std::string_view text) {
  HostList list;
  for (const std::string& word : words_of(text))
    list.entries.push_back(parse_host(word, "--hosts"));
  if (list.entries.empty()) refuse_hosts("--hosts", "it names no host; write --hosts a,b,c");
  return list;
}

HostList parse_hostfile(const std::string& text, const std::string& source) {
  HostList list;
  const std::string_view content = trim_blanks(text);
  const bool starts_with_ipv6 = content.starts_with('[') && content.find('"') == std::string::npos;
  if (content.find_first_of("[{/") == 0 && !starts_with_ipv6) {
    list = parse_mlx_hosts(text, source);
  } else {
    std::istringstream lines(text);
    int number = 0;
    for (std::string line; std::getline(lines, line);) {
      const std::string where = fmt::format("{}, line {}", source, ++number);
      const std::vector<std::string> words = words_of(line.substr(0, line.find('#')));
      if (!words.empty()) list.entries.push_back(parse_host_line(words, where));
    }
  }
  if (list.entries.empty()) refuse_hosts(source, "it names no host; write one a line");
  return list;
}

std::vector<Placement> place_ranks(const HostList& hosts, std::optional<int> ranks) {
  const std::vector<HostEntry>& entries = hosts.entries;
  std::int64_t slots = 0;
  bool has_slots = false;
  for (const HostEntry& entry : entries) {
    slots += entry.slots.value_or(1);
    has_slots = has_slots || entry.slots;
  }
  const std::int64_t size = ranks ? *ranks : slots;
  if (size > kMaxRanks) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("the hosts have {} slots, and a job has at most {} ranks; give -n",
                            size, kMaxRanks));
  }
  if (has_slots && size > slots) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("-n is {}, but the hosts have {} slots in all", size, slots));
  }
  std::vector<Placement> placements;
  int next = 0;
  for (std::int64_t index = 0; next < size; ++index) {
    const HostEntry& entry = entries[index];
    auto host = std::find_if(placements.begin(), placements.end(),
                             [&](const Placement& each) { return each.login == entry.login; });
    if (host == placements.end()) host = placements.insert(host, {entry.login});
    const std::int64_t share =
        has_slots ? entry.slots.value_or(1) : size / slots + (index < size % slots ? 1 : 0);
    for (const std::int64_t end = std::min(size, next + share); next < end; ++next) {
      host->ranks.push_back(next);
    }
  }
  return placements;
}

}  // namespace meshccl::launch
