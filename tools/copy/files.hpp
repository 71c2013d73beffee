// The file calls that the source and the destination share.
#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <span>

#include "tools/copy/batch.hpp"

namespace meshccl::copy {

/// Throws "cannot ACTION PATH on HOST: CAUSE". With no `cause`, errno gives it.
[[noreturn]] void refuse_file(const char* action, const std::filesystem::path& path,
                              const std::string& cause = {});

/// Fills `bytes` from that offset. If it cannot, errno is the cause, or 0 at the end of the file.
bool read_exactly(int fd, std::span<char> bytes, std::uint64_t offset);
bool write_exactly(int fd, std::string_view bytes, std::uint64_t offset);

/// The folder that holds `path`, even if `path` is a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);
/// Of a folder that exists, or of a file whose folder does.
Place place_of(const std::filesystem::path& path, bool is_folder);

}  // namespace meshccl::copy
