#include "tools/predict/model.hpp"

#include "tests/support/catch.hpp"
#include "topology/shapes.hpp"

namespace meshccl::predict {
namespace {

ModelShape shape_with(const std::string& more) {
  return parse_model_config(
      R"({"hidden_size": 1024, "num_hidden_layers": 12, "num_attention_heads": 12)" + more + '}',
      "f");
}

std::vector<ModelSplit> splits_on(const char* wiring, const ModelRun& run) {
  const Topology topology = make_shape(wiring);
  Predictor predictor(topology, {});
  return predict_model(run, predictor, topology.ranks());
}

TEST_CASE("each family's names for a model's shape are read") {
  const ModelShape gpt2 = parse_model_config(
      R"({"n_embd": 768, "n_layer": 6, "n_head": "12", "vocab_size": 50257, "dtype": "float32"})",
      "f");
  CHECK(std::tuple(gpt2.hidden, gpt2.layers, gpt2.heads, gpt2.vocabulary, gpt2.element_bytes) ==
        std::tuple(768, 6, 12, 50257, 4));
  const std::string experts = R"(, "num_experts": 8, "num_experts_per_tok": 2)";
  CHECK(shape_with(experts).expert_layers == 12);
  CHECK(shape_with(experts + R"(, "first_k_dense_replace": 3)").expert_layers == 9);
  CHECK(
      shape_with(experts + R"(, "decoder_sparse_step": 2, "mlp_only_layers": [])").expert_layers ==
      6);
  CHECK(shape_with(experts + R"(, "moe_layer_freq": [0, 1, 1])").expert_layers == 2);
  const ModelShape hybrid = shape_with(experts + R"(, "hybrid_override_pattern": "MEM*EMEM*EME")");
  CHECK(std::pair(hybrid.sublayers, hybrid.expert_layers) == std::pair(12, 5));
  CHECK(shape_with(R"(, "num_experts": null, "time_step_limit": [0.0, Infinity])").expert_layers ==
        0);
}

TEST_CASE("a config that gives no shape is refused with the key") {
  const std::pair<const char*, const char*> cases[] = {
      {R"(, "text_config": {"num_hidden_layers": 2})", "no \"hidden_size\""},
      {R"(, "vocab_size": -1)", "\"vocab_size\" must be a whole number"},
      {R"(, "vocab_size": 1e30)", "up to 16777216"},
      {R"(, "num_local_experts": 8)", "no \"num_experts_per_tok\""},
      {R"(, "is_encoder_decoder": true)", "encoder-decoder"},
      {",", "not valid JSON"},
  };
  for (const auto& one : cases) CHECK_THROWS_WITH(shape_with(one.first), has_text(one.second));
}

TEST_CASE("a model's time is that of its calls") {
  const ModelRun run{shape_with(R"(, "num_experts": 8, "num_experts_per_tok": 2)"), 1, 65536};
  const std::vector<ModelSplit> splits = splits_on("line:2", run);
  // At this size the cable sets the time. A token's activations take this long to cross it.
  constexpr double kCrossing = 2048 * 8 / 100e9;
  CHECK(splits.at(0).prefill.seconds_per_token == Approx(25 * kCrossing).epsilon(0.02));
  CHECK(splits.at(1).prefill.seconds_per_token == Approx(kCrossing).epsilon(0.02));
  CHECK(splits.at(2).prefill.seconds_per_token == Approx(24 * kCrossing / 2).epsilon(0.02));
  CHECK(splits_on("line:4", run).at(1).prefill.seconds_per_token ==
        Approx(3 * kCrossing).epsilon(0.02));
}

TEST_CASE("what does not divide by the ranks is named") {
  const ModelRun run{shape_with(R"(, "num_key_value_heads": 2, "num_experts": 8, "moe_k": 2)")};
  CHECK(splits_on("ring:4", run).at(0).misfit.empty());
  CHECK(splits_on("ring:5", run).at(0).misfit == "its 12 heads do not divide by 5");
  CHECK(splits_on("ring:3", run).at(0).misfit == "its 2 key-value heads do not divide by 3");
  CHECK(splits_on("ring:3", run).at(2).misfit == "its 8 experts do not divide by 3");
}

}  // namespace
}  // namespace meshccl::predict
