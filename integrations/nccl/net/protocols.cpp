#include "integrations/nccl/net/protocols.hpp"

#include <strings.h>

#include <cstdlib>
#include <meshccl/error.hpp>
#include <sstream>

namespace meshccl::nccl {
namespace {

/// A list is the protocols to use, or after a ^ those to leave out.
bool list_allows_ll128(const std::string& list) {
  const bool excludes = list.starts_with('^');
  std::istringstream names(list.substr(excludes ? 1 : 0));
  for (std::string name; std::getline(names, name, ',');) {
    if (::strcasecmp(name.c_str(), "LL128") == 0) return !excludes;
  }
  return excludes || list.empty();
}

}  // namespace

// The value is a list for all collectives, then lists for some: "^LL128;allreduce:Simple".
bool allows_ll128(const std::string& protocols) {
  std::istringstream entries(protocols);
  bool covers_all = false;
  for (std::string entry; std::getline(entries, entry, ';');) {
    if (entry.empty()) continue;
    const std::size_t colon = entry.find(':');
    covers_all = covers_all || colon == std::string::npos;
    if (list_allows_ll128(colon == std::string::npos ? entry : entry.substr(colon + 1)))
      return true;
  }
  return !covers_all;
}

void forbid_ll128() {
  const char* protocols = std::getenv("NCCL_PROTO");
  if (protocols == nullptr || *protocols == 0) {
    ::setenv("NCCL_PROTO", "^LL128", 1);
  } else if (allows_ll128(protocols)) {
    throw Error(ErrorCode::InvalidUsage,
                "NCCL_PROTO is \"" + std::string(protocols) +
                    "\", which allows LL128, and LL128 can corrupt data that the plugin carries; "
                    "unset it, or set NCCL_PROTO=^LL128");
  }
}

}  // namespace meshccl::nccl
