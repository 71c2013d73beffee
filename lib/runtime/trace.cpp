#include "lib/runtime/trace.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <meshccl/error.hpp>
#include <system_error>

#include "algorithms/names.hpp"

namespace meshccl::runtime {
namespace {

std::string json_string(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text) {
    const bool plain = c != '"' && c != '\\' && static_cast<unsigned char>(c) >= ' ';
    quoted += plain ? std::string(1, c) : fmt::format("\\u{:04x}", static_cast<int>(c));
  }
  return quoted + '"';
}

std::string microseconds(std::uint64_t ns) { return fmt::format("{}.{:03}", ns / 1000, ns % 1000); }

// It is wall-clock time, so that the files of several hosts line up.
std::uint64_t now_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace

Trace::Trace(const std::string& folder, int rank) : rank_(rank) {
  ::mkdir(folder.c_str(), 0777);
  const std::string path = fmt::format("{}/rank-{}.json", folder, rank);
  file_ = std::fopen(path.c_str(), "we");
  if (file_ == nullptr) {
    throw Error(ErrorCode::System,
                fmt::format("cannot write the trace {}: {}; set MESHCCL_TRACE to a writable folder",
                            path, std::generic_category().message(errno)));
  }
  std::fprintf(file_, R"([{"name":"process_name","ph":"M","pid":%d,"args":{"name":"rank %d"}})",
               rank, rank);
}

Trace::~Trace() {
  std::fputs("]\n", file_);
  std::fclose(file_);
}

void Trace::begin(engine::Operation& operation) { operation.began_ns = now_ns(); }

void Trace::end(const engine::Operation& operation) {
  const std::uint64_t began = operation.began_ns, now = std::max(now_ns(), began);
  const std::lock_guard lock(mutex_);
  const auto busy = tracks_.upper_bound(began);
  const std::size_t track =
      busy == tracks_.begin() ? tracks_.size() + 1 : tracks_.extract(std::prev(busy)).mapped();
  tracks_.emplace(now, track);
  write(std::string(name_of(operation.arguments.collective)),
        fmt::format(R"("ph":"X","dur":{},"args":{{"call":{}}})", microseconds(now - began),
                    json_string(operation.describe())),
        began, track);
}

void Trace::event(const std::string& text) {
  const std::lock_guard lock(mutex_);
  write(text, R"("ph":"i","s":"p")", now_ns(), 1);
  // A failure may end the process, and the format lets the closing bracket be missing.
  std::fflush(file_);
}

void Trace::write(const std::string& name, const std::string& fields, std::uint64_t at_ns,
                  std::size_t track) {
  std::fprintf(file_, ",\n{\"name\":%s,%s,\"ts\":%s,\"pid\":%d,\"tid\":%zu}",
               json_string(name).c_str(), fields.c_str(), microseconds(at_ns).c_str(), rank_,
               track);
}

}  // namespace meshccl::runtime
