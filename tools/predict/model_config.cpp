// Hugging Face's config.json. Families of models have their own names for the same numbers.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <meshccl/error.hpp>

#include "tools/predict/model.hpp"
#include "topology/import/json.hpp"
#include "topology/import/text.hpp"
#include "topology/import/words.hpp"

namespace meshccl::predict {
namespace {

constexpr int kMaxLayers = 4096;
constexpr int kMaxWidth = 1 << 20;
constexpr int kMaxVocabulary = 1 << 24;

class ConfigReader {
 public:
  ConfigReader(const nlohmann::json& root, const std::string& source)
      : source_(source), sections_{&root} {
    // A multimodal model nests its language model. What that leaves out may stand further up.
    while (const nlohmann::json* inner =
               find_in(*sections_[0], "text_config llm_config language_config thinker_config")) {
      if (!inner->is_object()) break;
      sections_.insert(sections_.begin(), inner);
    }
  }

  ModelShape read() const {
    if (const nlohmann::json* both = find_in(*sections_[0], "is_encoder_decoder");
        both != nullptr && *both == true) {
      refuse("it is an encoder-decoder model; describe its calls in a --workload");
    }
    ModelShape shape{text("model_type", "the model")};
    shape.hidden = required("hidden_size n_embd d_model n_embed dim", kMaxWidth);
    shape.layers = required("num_hidden_layers n_layer n_layers num_layers", kMaxLayers);
    shape.sublayers = 2 * shape.layers;
    shape.heads = count("num_attention_heads n_head n_heads num_heads", kMaxWidth);
    shape.key_value_heads =
        count("num_key_value_heads num_kv_heads n_kv_heads multi_query_group_num", kMaxWidth);
    shape.vocabulary = count("vocab_size padded_vocab_size", kMaxVocabulary);
    const std::string type = fold_case(text("dtype torch_dtype", ""));
    shape.element_bytes = type.ends_with("float32") ? 4 : 2;
    read_experts(shape);
    // A hybrid's pattern has a letter for each layer, which is one mixer, MLP or set of experts.
    if (const std::string pattern = text("hybrid_override_pattern", ""); !pattern.empty()) {
      shape.sublayers = shape.layers;
      const auto experts = std::count(pattern.begin(), pattern.end(), 'E');
      shape.expert_layers = std::min<std::ptrdiff_t>(shape.expert_layers, experts);
    }
    return shape;
  }

 private:
  [[noreturn]] void refuse(const std::string& why) const {
    throw Error(ErrorCode::InvalidArgument, fmt::format("{}: {}", source_, why));
  }

  static const nlohmann::json* find_in(const nlohmann::json& section, std::string_view keys) {
    for (const std::string_view key : split_words(keys, " ")) {
      if (const nlohmann::json& value = json_member(section, key); !value.is_null()) return &value;
    }
    return nullptr;
  }

  const nlohmann::json* find(std::string_view keys) const {
    for (const nlohmann::json* section : sections_) {
      if (const nlohmann::json* value = find_in(*section, keys)) return value;
    }
    return nullptr;
  }

  std::string text(std::string_view keys, const char* fallback) const {
    const nlohmann::json* value = find(keys);
    if (value == nullptr || !value->is_string()) return fallback;
    return std::string(trim_blanks(value->get_ref<const std::string&>()).substr(0, kMaxLayers));
  }

  // A list gives the number for each layer or each modality, and its largest counts.
  int whole(const nlohmann::json& value, std::string_view keys, int most) const {
    if (value.is_array() && !value.empty()) {
      return whole(*std::max_element(value.begin(), value.end()), keys, most);
    }
    const nlohmann::json parsed =
        value.is_string() && is_number(trim_blanks(value.get_ref<const std::string&>()))
            ? nlohmann::json::parse(value.get_ref<const std::string&>(), nullptr, false)
            : value;
    const double number = parsed.is_number() ? parsed.get<double>() : -1;
    if (number < 0 || number > most || number != std::floor(number)) {
      refuse(fmt::format("\"{}\" must be a whole number of up to {}",
                         keys.substr(0, keys.find(' ')), most));
    }
    return static_cast<int>(number);
  }

  int count(std::string_view keys, int most) const {
    const nlohmann::json* value = find(keys);
    return value == nullptr ? 0 : whole(*value, keys, most);
  }

  int required(std::string_view keys, int most) const {
    // Further up, the same key may be the width of a projector or of a vision model.
    const nlohmann::json* value = find_in(*sections_[0], keys);
    const int number = value == nullptr ? 0 : whole(*value, keys, most);
    if (number > 0) return number;
    refuse(fmt::format(
        "it gives no \"{}\" of a language model; if it relies on defaults, write them out with "
        "transformers: AutoConfig.from_pretrained(NAME).to_json_file(FILE, use_diff=False)",
        keys.substr(0, keys.find(' '))));
  }

  void read_experts(ModelShape& shape) const {
    shape.experts =
        count("num_local_experts num_experts n_routed_experts moe_num_experts", kMaxWidth);
    if (shape.experts < 2) return;
    constexpr std::string_view kChosen =
        "num_experts_per_tok num_experts_per_token experts_per_token top_k_experts moe_top_k "
        "moe_topk moe_k";
    shape.experts_per_token = count(kChosen, std::min(shape.experts, 256));
    if (shape.experts_per_token == 0) required(kChosen, shape.experts);
    const nlohmann::json* by_layer = find("moe_layer_freq");
    if (by_layer != nullptr && by_layer->is_array()) {
      const auto marked = std::count(by_layer->begin(), by_layer->end(), 1);
      shape.expert_layers = std::min<std::ptrdiff_t>(marked, shape.layers);
      return;
    }
    int dense = count("first_k_dense_replace num_dense_layers moe_layer_start_index", kMaxLayers);
    if (const nlohmann::json* listed = find("mlp_only_layers")) dense += listed->size();
    const int step =
        count("moe_layer_freq decoder_sparse_step interleave_moe_layer_step expert_layer_period",
              kMaxLayers);
    shape.expert_layers = std::max(0, shape.layers - dense) / std::max(1, step);
  }

  const std::string& source_;
  std::vector<const nlohmann::json*> sections_;  // The innermost comes first.
};

}  // namespace

ModelShape parse_model_config(std::string_view text, const std::string& source) {
  // Python writes these words, which JSON lacks, in the configs of Mamba layers among others.
  std::string json(text);
  for (const std::string_view word : {"-Infinity", "Infinity", "NaN"}) {
    for (std::size_t at = 0; (at = json.find(word, at)) != std::string::npos;) {
      json.replace(at, word.size(), fmt::format("{:<{}}", "0", word.size()));
    }
  }
  const nlohmann::json root = parse_json(json, source);
  return ConfigReader(root, source).read();
}

ModelShape load_model_config(const std::string& path) {
  std::error_code ignored;
  const std::string file =
      std::filesystem::is_directory(path, ignored) ? path + "/config.json" : path;
  return parse_model_config(read_text_file(file), file);
}

}  // namespace meshccl::predict
