// meshccl nccl-path: prints where the drop-in libnccl.so.2 is.
#include <fmt/format.h>

#include <filesystem>
#include <stdexcept>

#include "tools/command.hpp"
#include "tools/nccl/path.hpp"

namespace meshccl::tools {

std::string nccl_path() {
  const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  // The first is its place in a build folder and in the wheel.
  const auto built = (programs / "../lib/nccl/libnccl.so.2").lexically_normal();
  const auto installed = (programs / MESHCCL_BIN_TO_NCCL / "libnccl.so.2").lexically_normal();
  for (const std::filesystem::path& path : {installed, built}) {
    if (std::filesystem::exists(path)) return path;
  }
  throw std::runtime_error(
      fmt::format("the NCCL drop-in is at neither {} nor {}; build or install meshccl again",
                  installed.string(), built.string()));
}

namespace {

Command make_nccl_path_command() {
  return {"nccl-path", "Print the path of the drop-in libnccl.so.2, for LD_PRELOAD", {}, [] {
            fmt::print("{}\n", nccl_path());
            return 0;
          }};
}

const Registration kNcclPathCommand(make_nccl_path_command);

}  // namespace
}  // namespace meshccl::tools
