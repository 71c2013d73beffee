#include "topology/import/import.hpp"

#include "topology/import/text.hpp"

namespace meshccl {
namespace {

// Whether the first thing after any comments opens a JSON object, or a list of them or of names.
bool looks_like_json(std::string_view text) {
  text = trim_blanks(text);
  while (text.starts_with("//") && text.find('\n') != std::string_view::npos) {
    text = trim_blanks(text.substr(text.find('\n')));
  }
  if (text.starts_with('[')) return trim_blanks(text.substr(1)).find_first_of("{\"]") == 0;
  return text.starts_with('{') || text.starts_with("/*");
}

bool looks_like_toml(std::string_view text) {
  while (!text.empty()) {
    const std::string folded = fold_case(trim_blanks(take_line(text)));
    if (folded.starts_with("[[") || folded.starts_with("[link")) return true;
    const std::size_t equals = folded.find('=');
    if (equals == std::string::npos) continue;
    const std::string_view key = trim_blanks(std::string_view(folded).substr(0, equals));
    if (key == "link" || key == "ends") return true;
  }
  return false;
}

}  // namespace

std::optional<Topology> import_topology(std::string_view text, const std::string& source,
                                        const DefaultSpeeds& speeds) {
  const std::string name = fold_case(source);
  if (name.ends_with(".toml")) return std::nullopt;
  if (name.ends_with(".json") || looks_like_json(text)) {
    return parse_mlx_hostfile(text, source, speeds.given);
  }
  if (looks_like_toml(text)) return std::nullopt;
  return parse_cable_table(text, source, speeds);
}

}  // namespace meshccl
