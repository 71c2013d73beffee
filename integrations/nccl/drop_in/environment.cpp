#include "integrations/nccl/drop_in/environment.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include <atomic>
#include <meshccl/meshccl.hpp>
#include <set>
#include <sstream>

#include "integrations/nccl/drop_in/report.hpp"

namespace meshccl::drop_in {
namespace {

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

/// NCCL's form: prefixes between commas, after a ^ to leave them out and an = for whole names.
bool chooses_interface(std::string list, const std::string& interface) {
  const bool excludes = list.starts_with('^');
  if (excludes) list.erase(0, 1);
  const bool whole = list.starts_with('=');
  std::istringstream names(list.substr(whole ? 1 : 0));
  for (std::string name; std::getline(names, name, ',');) {
    if (!name.empty() && (whole ? interface == name : interface.starts_with(name)))
      return !excludes;
  }
  return excludes;
}

std::set<std::string> ignored_settings() {
  std::set<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    if (text.starts_with("NCCL_")) names.emplace(text.substr(0, text.find('=')));
  }
  // NVIDIA's images set NCCL_VERSION, which is no setting.
  for (const char* name : {"NCCL_DEBUG", "NCCL_SOCKET_IFNAME", "NCCL_COMM_ID", "NCCL_VERSION"}) {
    names.erase(name);
  }
  return names;
}

/// Adds the variable to the error of an id that was made from it.
template <class Make>
UniqueId id_from(const char* name, Make make) {
  const std::string value = variable(name);
  try {
    return make(value);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("with {}={}: {}", name, value, error.what()));
  }
}

}  // namespace

void introduce_once() {
  static std::atomic<bool> done = false;
  if (done.exchange(true)) return;
  if (shows_version()) {
    fmt::print(stderr, "NCCL version {}.{}.{}+meshccl{}\n", kNcclVersion / 10000,
               kNcclVersion / 100 % 100, kNcclVersion % 100, version());
  }
  if (const std::set<std::string> names = ignored_settings(); !names.empty()) {
    say(LogLevel::Warn, fmt::format("this libnccl is meshccl's, which ignores {}; `meshccl config` "
                                    "lists its own settings",
                                    fmt::join(names, ", ")));
  }
  if (variable("MESHCCL_ROOT").empty() != variable("MESHCCL_SIZE").empty()) {
    say(LogLevel::Warn,
        "only one of MESHCCL_ROOT and MESHCCL_SIZE is set, so each communicator has only its own "
        "ranks' cables; set both to join the whole job");
  }
}

UniqueId make_id() {
  if (!variable("NCCL_COMM_ID").empty()) return id_to_use({});
  if (variable("NCCL_SOCKET_IFNAME").empty()) return UniqueId::create();
  return id_from("NCCL_SOCKET_IFNAME", [](const std::string& list) {
    return UniqueId::create_on(
        [&](const std::string& name) { return chooses_interface(list, name); });
  });
}

UniqueId id_to_use(const UniqueId& given) {
  return variable("NCCL_COMM_ID").empty() ? given : id_from("NCCL_COMM_ID", UniqueId::at);
}

}  // namespace meshccl::drop_in
