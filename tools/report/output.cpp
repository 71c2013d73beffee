#include "tools/report/output.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <meshccl/error.hpp>

#include "tools/report/report.hpp"

namespace meshccl::report {
namespace {

[[noreturn]] void refuse_output(const std::string& path, int error = errno) {
  throw Error(ErrorCode::System, fmt::format("cannot write {}: {}", path, std::strerror(error)));
}

}  // namespace

void write_file(const std::string& path, std::string_view text, bool is_private) {
  std::FILE* file = std::fopen(path.c_str(), "wb");
  if (file == nullptr) refuse_output(path);
  const bool written = (!is_private || fchmod(fileno(file), 0600) == 0) &&
                       std::fwrite(text.data(), 1, text.size(), file) == text.size();
  if (std::fclose(file) != 0 || !written) refuse_output(path);
}

void make_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) refuse_output(path, error.value());
}

void require_one_format(std::initializer_list<bool> flags, const char* names) {
  if (std::count(flags.begin(), flags.end(), true) > 1) {
    throw Error(ErrorCode::InvalidArgument, fmt::format("give only one of {}", names));
  }
}

void Progress::now(const std::string& activity) {
  const auto time = std::chrono::steady_clock::now();
  if (time - last_ < std::chrono::seconds(1)) return;
  last_ = time;
  fmt::print(stderr, "... {}\n", one_line(activity));
}

}  // namespace meshccl::report
