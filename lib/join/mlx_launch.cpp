#include "lib/join/mlx_launch.hpp"

#include <fmt/format.h>

#include <meshccl/error.hpp>
#include <nlohmann/json.hpp>

#include "lib/control/settings.hpp"
#include "topology/import/text.hpp"

namespace meshccl::join {
namespace {

/// The JSON list, with an entry for each rank, in the file that `variable` names; empty if unset.
nlohmann::json list_by_rank(const char* variable) {
  const std::string path = control::environment_text(variable);
  if (path.empty()) return nlohmann::json::array();
  const std::string text = read_text_file(path);
  // For a job of one rank, mlx.launch writes no list.
  if (text.find_first_not_of(" \r\n") == std::string::npos) return nlohmann::json::array({nullptr});
  nlohmann::json list = nlohmann::json::parse(text, nullptr, false);
  if (!list.is_array() || list.empty()) {
    throw Error(ErrorCode::InvalidArgument,
                fmt::format("{} names {}, which is not a JSON list with an entry for each rank; "
                            "start the job with mlx.launch, or unset it",
                            variable, path));
  }
  return list;
}

}  // namespace

MlxJob read_mlx_job() {
  if (const nlohmann::json ring = list_by_rank("MLX_HOSTFILE"); !ring.empty()) {
    const nlohmann::json& first = ring[0];
    const bool has_address = first.is_array() && !first.empty() && first[0].is_string();
    return {static_cast<int>(ring.size()), has_address ? first[0].get<std::string>() : ""};
  }
  if (const nlohmann::json jaccl = list_by_rank("MLX_IBV_DEVICES"); !jaccl.empty()) {
    return {static_cast<int>(jaccl.size()), control::environment_text("MLX_JACCL_COORDINATOR")};
  }
  const std::string host = control::environment_text("NCCL_HOST_IP");
  const std::string port = control::environment_text("NCCL_PORT");
  return {0, host.empty() || port.empty() ? "" : host + ":" + port};
}

}  // namespace meshccl::join
