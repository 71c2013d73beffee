#include "topology/import/json.hpp"

#include <fmt/format.h>

#include <meshccl/error.hpp>

#include "topology/import/nesting.hpp"
#include "topology/import/text.hpp"

namespace meshccl {

nlohmann::json parse_json(std::string_view text, const std::string& source) {
  check_nesting(text, Syntax::Json, source);
  try {
    return nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true);
  } catch (const nlohmann::json::exception& error) {
    const std::string_view what = error.what();
    throw Error(ErrorCode::InvalidArgument, fmt::format("{}: it is not valid JSON:{}", source,
                                                        what.substr(what.find(']') + 1, 300)));
  }
}

const nlohmann::json& json_member(const nlohmann::json& object, std::string_view key) {
  static const nlohmann::json kAbsent;
  if (!object.is_object()) return kAbsent;
  for (auto it = object.begin(); it != object.end(); ++it) {
    if (fold_case(trim_blanks(it.key())) == key) return *it;
  }
  return kAbsent;
}

}  // namespace meshccl
