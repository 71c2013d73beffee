#include "integrations/nccl/drop_in/report.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <locale>
#include <mutex>

namespace meshccl::drop_in {
namespace {

struct LastError {
  std::mutex mutex;
  std::string message;
};

// It is never destroyed, since a caller's threads may run on while the process exits.
LastError& the_last_error() {
  static auto* const last = new LastError;
  return *last;
}

// The choices are in capitals.
bool variable_is(const char* name, std::initializer_list<const char*> choices) {
  const char* value = std::getenv(name);
  std::string word = value != nullptr ? value : "";
  // In the program's own locale, the capital of 'i' may not be 'I'.
  for (char& letter : word) letter = std::toupper(letter, std::locale::classic());
  return std::find(choices.begin(), choices.end(), word) != choices.end();
}

bool shows_info() {
  static const bool shows = variable_is("NCCL_DEBUG", {"INFO", "ABORT", "TRACE"}) ||
                            variable_is("MESHCCL_LOG", {"INFO", "DEBUG"});
  return shows;
}

}  // namespace

void say(LogLevel level, const std::string& line) {
  if (level == LogLevel::Error) keep_last_error(line);
  if (level > LogLevel::Warn && !shows_info()) return;
  char host[256] = {};
  ::gethostname(host, sizeof host - 1);
  std::fprintf(stderr, "%s:%d NCCL %s meshccl: %s\n", host, ::getpid(),
               level <= LogLevel::Warn ? "WARN" : "INFO", line.c_str());
}

bool shows_version() { return shows_info() || variable_is("NCCL_DEBUG", {"VERSION", "WARN"}); }

ncclResult_t result_of(const std::exception& error) {
  const auto* ours = dynamic_cast<const Error*>(&error);
  return ours != nullptr ? static_cast<ncclResult_t>(ours->code()) : ncclSystemError;
}

ncclResult_t report(const char* function, const std::exception& error) noexcept {
  say(LogLevel::Error, fmt::format("{}: {}", function, error.what()));
  return result_of(error);
}

void keep_last_error(const std::string& message) {
  const std::lock_guard lock(the_last_error().mutex);
  the_last_error().message = message;
}

std::string last_error() {
  const std::lock_guard lock(the_last_error().mutex);
  return the_last_error().message;
}

}  // namespace meshccl::drop_in
