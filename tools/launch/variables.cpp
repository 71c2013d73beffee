#include "tools/launch/variables.hpp"

#include <fmt/format.h>

#include <filesystem>
#include <meshccl/error.hpp>
#include <random>

#include "tools/launch/root_address.hpp"
#include "tools/nccl/path.hpp"

extern char** environ;

namespace meshccl::launch {
namespace {

void preload_nccl(Environment& environment) {
  const std::string path = tools::nccl_path();
  if (path.find_first_of(" :") != std::string::npos) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("LD_PRELOAD cannot name \"{}\"; install meshccl in a folder with no "
                            "space or colon in its path",
                            path));
  }
  const std::string others = value_in(environment, "LD_PRELOAD");
  environment["LD_PRELOAD"] = others.empty() ? path : path + ":" + others;
  environment.try_emplace("VLLM_NCCL_SO_PATH", path);
  environment.try_emplace("SGLANG_NCCL_SO_PATH", path);
}

std::string mpi_library_path() {
  const std::filesystem::path programs = std::filesystem::path(own_program()).parent_path();
  // The second is its place in a build folder and in the wheel.
  for (const char* folder : {MESHCCL_BIN_TO_LIB, "../lib"}) {
    const auto path = (programs / folder / "libmeshccl-mpi.so").lexically_normal();
    if (std::filesystem::exists(path)) return path;
  }
  throw Error(ErrorCode::System,
              fmt::format("libmeshccl-mpi.so is not in {}; build or install meshccl again",
                          (programs / MESHCCL_BIN_TO_LIB).lexically_normal().string()));
}

}  // namespace

Environment exported_variables(const std::vector<std::string>& words) {
  Environment variables;
  for (const std::string& word : words) {
    const std::size_t equals = word.find('=');
    const std::string name = word.substr(0, equals);
    if (name.empty()) {
      throw Error(ErrorCode::InvalidArgument, "-x takes NAME or NAME=VALUE, and got no name");
    }
    const char* value = equals != std::string::npos ? &word[equals + 1] : std::getenv(name.c_str());
    if (value == nullptr) {
      throw Error(ErrorCode::InvalidArgument,
                  fmt::format("-x {0}: that variable is not set here; export it, or write -x "
                              "{0}=VALUE",
                              name));
    }
    variables[name] = value;
  }
  return variables;
}

Environment inherited_settings() {
  Environment settings;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (!text.starts_with("MESHCCL_") || text.starts_with("MESHCCL_LAB_")) continue;
    settings[text.substr(0, text.find('='))] = text.substr(text.find('=') + 1);
  }
  for (const char* name : {"MESHCCL_ROOT", "MESHCCL_SIZE", "MESHCCL_TOKEN"}) settings.erase(name);
  return settings;
}

std::string fresh_token() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

Environment nccl_job_variables(const std::string& address, int port, int size) {
  const std::string host = address.find(':') == std::string::npos ? address : "[" + address + "]";
  return {{"MESHCCL_ROOT", fmt::format("{}:{}", host, port + kNcclPortOffset)},
          {"MESHCCL_SIZE", std::to_string(size)}};
}

void load_stand_ins(const StandIns& stand_ins, Environment& environment) {
  if (stand_ins.nccl) preload_nccl(environment);
  if (stand_ins.mlx) environment.try_emplace("MLX_MPI_LIBNAME", mpi_library_path());
}

void overlay(Environment& environment, const Environment& changes) {
  for (const auto& [name, value] : changes) environment[name] = value;
}

std::string value_in(const Environment& environment, const std::string& name) {
  if (const auto change = environment.find(name); change != environment.end()) {
    return change->second.value_or("");
  }
  const char* inherited = std::getenv(name.c_str());
  return inherited != nullptr ? inherited : "";
}

}  // namespace meshccl::launch
