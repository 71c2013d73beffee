// The calls that a language model makes when it is split over ranks, from its config.json.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tools/predict/predictor.hpp"

namespace meshccl::predict {

/// A count that the file does not give is 0.
struct ModelShape {
  std::string name;
  int hidden = 0;  ///< The elements of one token's activations.
  int layers = 0;
  int sublayers = 0;  ///< Attention, MLPs and the like. Each ends in an allreduce.
  int heads = 0;
  int key_value_heads = 0;
  int vocabulary = 0;
  int experts = 0;
  int experts_per_token = 0;
  int expert_layers = 0;
  int element_bytes = 2;
};

/// Reads a Hugging Face config. Errors name `source` and the key.
ModelShape parse_model_config(std::string_view text, const std::string& source);
/// Takes the file, or the folder that holds config.json.
ModelShape load_model_config(const std::string& path);

struct ModelRun {
  ModelShape shape;
  int batch = 1;      ///< The sequences that are decoded together.
  int prompt = 2048;  ///< The tokens of one prefill.
};

enum class Parallelism : std::uint8_t { Tensor, Pipeline, Expert };

std::string_view parallelism_name(Parallelism parallelism);

/// The calls of one forward pass, and their simulated time for each token of a sequence.
struct ModelPass {
  std::vector<WorkloadCall> calls;
  double seconds_per_token = 0;
};

struct ModelSplit {
  Parallelism parallelism = Parallelism::Tensor;
  std::string misfit;  ///< Why the model does not divide evenly this way; empty if it does.
  ModelPass decode, prefill;
};

/// Returns each way to split the model over all `ranks` of the predictor's wiring.
std::vector<ModelSplit> predict_model(const ModelRun& run, Predictor& predictor, int ranks);
/// Says in a sentence what shape was read.
std::string describe_model(const ModelShape& shape);

}  // namespace meshccl::predict
