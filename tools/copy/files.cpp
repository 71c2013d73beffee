#include "tools/copy/files.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>
#include <meshccl/error.hpp>

#include "lib/control/secret.hpp"
#include "lib/os/platform.hpp"
#include "lib/os/socket.hpp"
#include "tools/report/report.hpp"

namespace meshccl::copy {

void refuse_file(const char* action, const std::filesystem::path& path, const std::string& cause) {
  const int error = errno;
  std::string text = cause.empty() ? os::describe_errno(error) : cause;
  if (cause.empty() && (error == ENOSPC || error == EDQUOT)) {
    text += "; make room on that disk and run the same command, which resumes";
  }
  throw Error(ErrorCode::System,
              fmt::format("cannot {} {} on {}: {}", action, report::one_line(path.string()),
                          os::host_name(), text));
}

bool read_exactly(int fd, std::span<char> bytes, std::uint64_t offset) {
  for (std::size_t done = 0; done < bytes.size();) {
    errno = 0;
    const ssize_t got =
        ::pread(fd, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (got <= 0) return false;
    done += got;
  }
  return true;
}

bool write_exactly(int fd, std::string_view bytes, std::uint64_t offset) {
  for (std::size_t done = 0; done < bytes.size();) {
    const ssize_t written =
        ::pwrite(fd, &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
    if (written < 0) return false;
    done += written;
  }
  return true;
}

std::filesystem::path folder_of(const std::filesystem::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

Place place_of(const std::filesystem::path& path, bool is_folder) {
  static const std::uint64_t machine = control::short_digest(os::machine_identity());
  struct stat folder {};
  if (::stat((is_folder ? path : folder_of(path)).c_str(), &folder) != 0) refuse_file("find", path);
  return {machine, static_cast<std::uint64_t>(folder.st_dev), folder.st_ino,
          is_folder ? 0 : control::short_digest(path.filename().string())};
}

}  // namespace meshccl::copy
