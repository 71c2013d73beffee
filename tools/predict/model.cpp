#include "tools/predict/model.hpp"

#include <fmt/format.h>

namespace meshccl::predict {
namespace {

std::string model_misfit(const ModelShape& shape, Parallelism parallelism, int ranks) {
  const auto uneven = [&](int count, const char* what) {
    return fmt::format("its {} {} do not divide by {}", count, what, ranks);
  };
  if (parallelism == Parallelism::Pipeline) {
    return shape.layers < ranks ? fmt::format("it has only {} layers", shape.layers) : "";
  }
  if (parallelism == Parallelism::Expert) {
    return shape.experts % ranks != 0 ? uneven(shape.experts, "experts") : "";
  }
  if (shape.heads % ranks != 0) return uneven(shape.heads, "heads");
  // With fewer key-value heads than ranks, servers give each head to several ranks.
  if (shape.key_value_heads % ranks != 0 && ranks % shape.key_value_heads != 0) {
    return uneven(shape.key_value_heads, "key-value heads");
  }
  return "";
}

std::vector<WorkloadCall> model_calls(const ModelShape& shape, Parallelism parallelism,
                                      std::uint64_t ranks, std::uint64_t sequences,
                                      std::uint64_t tokens) {
  const auto share = [&](std::uint64_t count) { return (count + ranks - 1) / ranks; };
  const std::uint64_t token_bytes = std::uint64_t{1} * shape.hidden * shape.element_bytes;
  if (parallelism == Parallelism::Pipeline) {
    // The last stage tells the others which tokens it chose.
    return {{Collective::Send, tokens * token_bytes, ranks - 1},
            {Collective::Broadcast, sequences * sizeof(std::int64_t)}};
  }
  if (parallelism == Parallelism::Expert) {
    // Each rank sends its share of the tokens to their experts, and gets the results back.
    return {{Collective::AllToAll, share(tokens) * shape.experts_per_token * token_bytes,
             2ULL * shape.expert_layers}};
  }
  // The vocabulary is split too. That adds an allreduce after the embedding, and an allgather of
  // the logits of each sequence's last token.
  std::vector<WorkloadCall> calls = {
      {Collective::AllReduce, tokens * token_bytes, shape.sublayers + 1ULL}};
  if (shape.vocabulary > 0) {
    calls.push_back(
        {Collective::AllGather, sequences * share(shape.vocabulary) * ranks * shape.element_bytes});
  }
  return calls;
}

double seconds_in_calls(const std::vector<WorkloadCall>& calls, Predictor& predictor) {
  double seconds = 0;
  for (const WorkloadCall& call : calls) {
    if (call.collective != Collective::Send) {
      seconds +=
          static_cast<double>(call.count) * predictor.call(call.collective, call.bytes).seconds;
      continue;
    }
    // A token passes the stages one after another.
    for (Rank stage = 0; stage < static_cast<Rank>(call.count); ++stage) {
      seconds += predictor.send(stage, stage + 1, call.bytes).seconds;
    }
  }
  return seconds;
}

}  // namespace

std::string_view parallelism_name(Parallelism parallelism) {
  constexpr std::string_view kNames[] = {"tensor", "pipeline", "expert"};
  return kNames[static_cast<int>(parallelism)];
}

std::vector<ModelSplit> predict_model(const ModelRun& run, Predictor& predictor, int ranks) {
  using enum Parallelism;
  std::vector<ModelSplit> splits;
  for (const Parallelism parallelism : {Tensor, Pipeline, Expert}) {
    if (parallelism == Expert && run.shape.expert_layers == 0) continue;
    ModelSplit& split =
        splits.emplace_back(ModelSplit{parallelism, model_misfit(run.shape, parallelism, ranks)});
    split.decode.calls = model_calls(run.shape, parallelism, ranks, run.batch, run.batch);
    split.decode.seconds_per_token = seconds_in_calls(split.decode.calls, predictor);
    split.prefill.calls = model_calls(run.shape, parallelism, ranks, 1, run.prompt);
    split.prefill.seconds_per_token = seconds_in_calls(split.prefill.calls, predictor) / run.prompt;
  }
  return splits;
}

std::string describe_model(const ModelShape& shape) {
  std::string text = fmt::format("{} has {} layers of width {}, in {}-byte elements", shape.name,
                                 shape.layers, shape.hidden, shape.element_bytes);
  if (shape.heads > 0) text += fmt::format(", with {} heads", shape.heads);
  if (shape.expert_layers > 0) {
    text += fmt::format("; in {} layers a token goes to {} of {} experts", shape.expert_layers,
                        shape.experts_per_token, shape.experts);
  }
  text += '.';
  if (shape.heads == 0) text += " The file gives no count of heads, so check that they divide.";
  if (shape.vocabulary == 0) text += " The file gives no vocab_size, so the logits are left out.";
  return text;
}

}  // namespace meshccl::predict
