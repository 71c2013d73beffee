#include "tools/predict/assumptions.hpp"

#include <fmt/format.h>

#include <meshccl/error.hpp>

#include "topology/units.hpp"

namespace meshccl::predict {

std::uint32_t parse_assumption(const char* name, const std::string& typed) {
  try {
    return typed == "0" ? 0 : parse_latency(typed);
  } catch (const Error& error) {
    throw Error(error.code(), fmt::format("--{}: {}", name, error.what()));
  }
}

AssumptionOptions::AssumptionOptions() {
  const CostModel defaults;
  for (std::size_t i = 0; i < typed_.size(); ++i) {
    typed_[i] = format_latency(defaults.*kAssumptions[i].nanoseconds);
  }
}

void AssumptionOptions::add_arguments(std::vector<tools::Argument>& arguments) {
  for (std::size_t i = 0; i < typed_.size(); ++i) {
    arguments.push_back(
        {fmt::format("--{}", kAssumptions[i].name), &typed_[i], kAssumptions[i].meaning});
  }
}

CostModel AssumptionOptions::costs() const {
  CostModel costs;
  for (std::size_t i = 0; i < typed_.size(); ++i) {
    costs.*kAssumptions[i].nanoseconds = parse_assumption(kAssumptions[i].name, typed_[i]);
  }
  return costs;
}

std::string show_assumptions(const CostModel& costs) {
  std::string text;
  for (const Assumption& assumption : kAssumptions) {
    text += fmt::format("{}--{} {}", text.empty() ? "" : " ", assumption.name,
                        format_latency(costs.*assumption.nanoseconds));
  }
  return text;
}

}  // namespace meshccl::predict
