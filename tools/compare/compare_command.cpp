// meshccl compare: wirings side by side.
#include <algorithm>
#include <memory>
#include <meshccl/error.hpp>
#include <set>

#include "algorithms/names.hpp"
#include "tools/command.hpp"
#include "tools/compare/results.hpp"
#include "tools/predict/assumptions.hpp"
#include "tools/predict/report_options.hpp"
#include "tools/predict/wiring_option.hpp"
#include "topology/units.hpp"

namespace meshccl::compare {
namespace {

struct CompareOptions {
  std::vector<std::string> wirings, results;
  std::string collective, sizes, workload, model, host;
  int batch = predict::ModelRun().batch, prompt = predict::ModelRun().prompt;
  bool measure = false, fit = false;
  predict::AssumptionOptions assumptions;
  predict::ReportOptions output;
};

void require_comparable(bool condition, const std::string& why) {
  if (!condition) throw Error(ErrorCode::InvalidArgument, why);
}

std::vector<std::uint64_t> sizes_to_compare(const std::string& list) {
  std::set<std::uint64_t> sizes;
  for (const std::string& size : predict::split_list(list)) sizes.insert(parse_size(size));
  require_comparable(!sizes.contains(0), "--sizes must be more than 0");
  for (int power = 3; list.empty() && power <= 30; ++power) sizes.insert(std::uint64_t{1} << power);
  return {sizes.begin(), sizes.end()};
}

Comparison read_comparison(const CompareOptions& options) {
  std::optional<Collective> stated;
  if (!options.collective.empty()) {
    stated = parse_collective_offering(options.collective, Collective::AllToAll);
  }
  Comparison comparison{stated.value_or(Collective::AllReduce), sizes_to_compare(options.sizes),
                        options.assumptions.costs()};
  require_comparable(comparison.collective < Collective::Barrier,
                     "sends and barriers are compared as calls of a --workload");
  if (!options.workload.empty()) comparison.workload = predict::load_workload(options.workload);
  if (!options.model.empty()) {
    constexpr int kMostTokens = 1 << 20;
    require_comparable(std::min(options.batch, options.prompt) > 0 &&
                           std::max(options.batch, options.prompt) <= kMostTokens,
                       fmt::format("--batch and --prompt must be from 1 to {}", kMostTokens));
    comparison.model = {predict::load_model_config(options.model), options.batch, options.prompt};
  }
  std::set<std::string> names;
  for (const std::string& name : options.wirings) {
    Topology topology =
        predict::load_wiring_aloud(name, options.host, options.output.is_for_programs());
    require_comparable(topology.ranks() > 1, name + " has one rank, so nothing crosses a cable");
    if (comparison.workload) {
      const std::string misfit = comparison.workload->misfit(topology.ranks());
      require_comparable(misfit.empty(),
                         fmt::format("{} cannot run on {}: {}", options.workload, name, misfit));
    }
    // Saved designs, for one, all have the same name.
    if (!names.insert(topology.name).second) topology.name = name;
    comparison.wirings.push_back({std::move(topology)});
  }
  for (const std::string& results : options.results) add_results(comparison, results, stated);
  return comparison;
}

int compare_wirings(const CompareOptions& options) {
  options.output.check();
  report::Progress progress;
  Comparison comparison = read_comparison(options);
  if (options.fit) comparison.costs = comparison.fit.emplace(fit_costs(comparison, progress)).costs;
  if (options.measure) measure_in_lab(comparison, options.workload, progress);
  predict(comparison, progress);
  options.output.show(comparison, comparison_report(comparison), comparison_table(comparison));
  return 0;
}

tools::Command make_compare_command() {
  const auto options = std::make_shared<CompareOptions>();
  tools::Command command{
      "compare",
      "Predict latency, bandwidth and step time on several wirings, and say which to choose",
      {{"wirings", &options->wirings, "Shapes, topology files, cable tables or MLX hostfiles",
        true},
       {"-c,--collective", &options->collective, "The collective to compare; otherwise allreduce"},
       predict::host_argument(&options->host),
       {"--sizes", &options->sizes, "Such as 8,48K,16M; otherwise 8 B to 1 GiB, doubling"},
       {"--workload", &options->workload,
        "Also a job's step time: a file, tp-decode, dp-train or tp2-dp"},
       {"--model", &options->model, "Also a language model's time per token: its config.json"},
       {"--batch", &options->batch, "With --model, the sequences that are decoded together"},
       {"--prompt", &options->prompt, "With --model, the tokens of a prefill"},
       {"--measure", &options->measure, "Also run the collective, or the workload, in the lab"},
       {"--results", &options->results, "Saved output of bench or nccl-tests: FILE or WIRING=FILE"},
       {"--fit", &options->fit, "Fit the assumptions to --results, and predict with those"}},
      [options] { return compare_wirings(*options); }};
  options->output.add_arguments(command.arguments);
  options->assumptions.add_arguments(command.arguments);
  return command;
}

const tools::Registration kCompareCommand(make_compare_command);

}  // namespace
}  // namespace meshccl::compare
