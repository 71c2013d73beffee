// Gauss-Newton on the logarithms of both the assumptions and the times. A weak pull towards the
// starting values holds those that the samples say nothing of, and shows which those are.
#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <meshccl/error.hpp>
#include <numeric>
#include <utility>

#include "algorithms/names.hpp"
#include "tools/compare/comparison.hpp"
#include "tools/predict/assumptions.hpp"

namespace meshccl::compare {
namespace {

constexpr std::size_t kUnknowns = predict::kAssumptions.size();
constexpr std::uint64_t kLargestFittedBytes = 1 << 20;
constexpr double kPull = 1e-3;

using Logs = std::array<double, kUnknowns>;
using Matrix = std::array<Logs, kUnknowns>;

// Gauss-Jordan; a positive definite matrix needs no pivoting.
Matrix inverse_of(Matrix matrix) {
  for (std::size_t k = 0; k < kUnknowns; ++k) {
    const double pivot = std::exchange(matrix[k][k], 1);
    for (double& value : matrix[k]) value /= pivot;
    for (std::size_t row = 0; row < kUnknowns; ++row) {
      if (row == k) continue;
      const double factor = std::exchange(matrix[row][k], 0);
      for (std::size_t i = 0; i < kUnknowns; ++i) matrix[row][i] -= factor * matrix[k][i];
    }
  }
  return matrix;
}

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// The algorithm that ran, which the selector might not pick under other assumptions.
Algorithm algorithm_of(const predict::Sample& sample) {
  for (const Algorithm algorithm :
       {Algorithm::Ring, Algorithm::Tree, Algorithm::Direct, Algorithm::Packed}) {
    if (sample.algorithm.starts_with(name_of(algorithm))) return algorithm;
  }
  return Algorithm::Auto;
}

class Fitter {
 public:
  explicit Fitter(const Comparison& comparison) : comparison_(comparison) {
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      start_[i] = std::log(std::max(1U, comparison.costs.*predict::kAssumptions[i].nanoseconds));
    }
  }

  Fit run(report::Progress& progress) {
    logs_ = start_;
    errors_ = errors_at(logs_);
    if (errors_.size() < 3) {
      throw Error(ErrorCode::InvalidArgument,
                  "--fit needs --results from a real cluster, with three or more sizes of up to "
                  "1 MiB: meshccl bench allreduce -b 8 -e 1M -f 2 -J FILE");
    }
    Fit fit{{}, errors_.size(), typical_error()};
    for (int round = 1; round <= 30 && improve(); ++round) {
      progress.now(fmt::format("fitting, round {}", round));
    }
    fit.costs = costs_at(logs_);
    fit.error_after = typical_error();
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      if (kPull * spread_[i][i] > 0.1) fit.unsettled.emplace_back(predict::kAssumptions[i].name);
    }
    return fit;
  }

 private:
  CostModel costs_at(const Logs& logs) const {
    CostModel costs = comparison_.costs;
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      costs.*predict::kAssumptions[i].nanoseconds = std::lround(std::min(std::exp(logs[i]), 1e9));
    }
    return costs;
  }

  std::vector<double> errors_at(const Logs& logs) const {
    std::vector<double> errors;
    for (const ComparedWiring& wiring : comparison_.wirings) {
      std::map<Algorithm, predict::Predictor> predictors;
      for (const Measurement& measurement : wiring.measurements) {
        for (const predict::Sample& sample : measurement.samples) {
          if (measurement.origin != Origin::Cluster || sample.bytes > kLargestFittedBytes) continue;
          const PlannerOptions options{algorithm_of(sample), false, costs_at(logs)};
          predict::Predictor& predictor =
              predictors.try_emplace(options.algorithm, wiring.topology, options).first->second;
          errors.push_back(std::log(predictor.call(measurement.collective, sample.bytes).seconds /
                                    sample.seconds));
        }
      }
    }
    return errors;
  }

  double typical_error() const {
    return std::expm1(std::sqrt(dot(errors_, errors_) / static_cast<double>(errors_.size())));
  }

  double misfit(const Logs& logs, const std::vector<double>& errors) const {
    double sum = dot(errors, errors);
    for (std::size_t i = 0; i < kUnknowns; ++i) sum += kPull * std::pow(logs[i] - start_[i], 2);
    return sum;
  }

  Logs newton_step() {
    constexpr double kNudge = 0.1;  // Costs are whole nanoseconds, so less would be lost.
    std::array<std::vector<double>, kUnknowns> slopes;
    Logs gradient{};
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      Logs nudged = logs_;
      nudged[i] += kNudge;
      slopes[i] = errors_at(nudged);
      for (std::size_t k = 0; k < errors_.size(); ++k) {
        slopes[i][k] = (slopes[i][k] - errors_[k]) / kNudge;
      }
      gradient[i] = dot(slopes[i], errors_) + kPull * (logs_[i] - start_[i]);
    }
    Matrix normal{};
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      for (std::size_t k = 0; k < kUnknowns; ++k) normal[i][k] = dot(slopes[i], slopes[k]);
      normal[i][i] += kPull;
    }
    spread_ = inverse_of(normal);
    Logs step{};
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      step[i] = -std::inner_product(gradient.begin(), gradient.end(), spread_[i].begin(), 0.0);
    }
    return step;
  }

  bool improve() {
    const Logs step = newton_step();
    double longest = 1;
    for (const double part : step) longest = std::max(longest, std::abs(part));
    for (const double share : {1.0, 0.4, 0.1}) {
      Logs next = logs_;
      for (std::size_t i = 0; i < kUnknowns; ++i) next[i] += step[i] * share / longest;
      std::vector<double> errors = errors_at(next);
      if (misfit(next, errors) > 0.998 * misfit(logs_, errors_)) continue;
      logs_ = next;
      errors_ = std::move(errors);
      return true;
    }
    return false;
  }

  const Comparison& comparison_;
  Logs start_{};
  Logs logs_{};
  std::vector<double> errors_;
  Matrix spread_{};
};

}  // namespace

Fit fit_costs(const Comparison& comparison, report::Progress& progress) {
  return Fitter(comparison).run(progress);
}

}  // namespace meshccl::compare
