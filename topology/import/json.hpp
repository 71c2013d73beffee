// JSON as every reader of users' files takes it.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

namespace meshccl {

/// Allows comments. Throws an Error that names `source` for what is not JSON, or is past a limit.
nlohmann::json parse_json(std::string_view text, const std::string& source);
/// The member whose key is `key` in any letter case; null if there is none, or no object.
const nlohmann::json& json_member(const nlohmann::json& object, std::string_view key);

}  // namespace meshccl
