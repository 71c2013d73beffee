// Fits the assumptions by Gauss-Newton on the logarithms of the times, with no assumption below
// zero. An assumption counts as pinned down only if a clearly different value of it fits clearly
// worse, however the others are then chosen.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <meshccl/error.hpp>
#include <numeric>

#include "algorithms/names.hpp"
#include "tools/compare/comparison.hpp"
#include "tools/predict/assumptions.hpp"

namespace meshccl::compare {
namespace {

constexpr std::size_t kUnknowns = predict::kAssumptions.size();
constexpr std::uint64_t kLargestFittedBytes = 1 << 20;
constexpr std::size_t kMostFittedSizes = 64;
// Larger calls seem to tell latencies apart, but only through details of the simulated protocol.
constexpr std::uint64_t kLargestLatencyBytes = 16 << 10;
// The simulator is trusted to no better than this share, and more samples do not lessen its error.
constexpr double kLeastNoise = 0.05;
// A weak pull towards the starting values holds those that the samples say nothing of.
constexpr double kPull = 1e-5;

using Values = std::array<double, kUnknowns>;  // In nanoseconds, in the order of kAssumptions.

bool is_assumption(std::size_t i, std::uint32_t CostModel::*member) {
  return predict::kAssumptions[i].nanoseconds == member;
}

// A smaller change than this matters to nobody.
double least_change(std::size_t i) { return is_assumption(i, &CostModel::kib_ns) ? 10 : 100; }

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

// The function x'Ax + 2b'x of a step x, which is how a sum of squares changes with it.
struct Quadratic {
  std::array<Values, kUnknowns> a{};
  Values b{};
  std::size_t terms = 0;

  double at(const Values& x) const {
    double sum = 0;
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      sum += x[i] * std::inner_product(x.begin(), x.end(), a[i].begin(), 2 * b[i]);
    }
    return sum;
  }

  // Returns the least point at which the unknowns in the mask `held` keep their values in `x`. The
  // matrix is positive definite, so Gauss-Jordan needs no pivoting.
  Values least_holding(unsigned held, Values x) const {
    std::array<Values, kUnknowns> rows = a;
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      if ((held >> i & 1) == 0) {
        x[i] = -b[i];
        continue;
      }
      rows[i] = {};
      rows[i][i] = 1;
    }
    for (std::size_t k = 0; k < kUnknowns; ++k) {
      for (std::size_t i = 0; i < kUnknowns; ++i) {
        const double factor = i == k ? 0 : rows[i][k] / rows[k][k];
        for (std::size_t j = 0; j < kUnknowns; ++j) rows[i][j] -= factor * rows[k][j];
        x[i] -= factor * x[k];
      }
    }
    for (std::size_t i = 0; i < kUnknowns; ++i) x[i] /= rows[i][i];
    return x;
  }

  // Returns the least point that is nowhere below `floor`, and on it for the unknowns in `held`.
  // With so few unknowns, every choice of those that rest on the floor can be tried.
  Values least_above(const Values& floor, unsigned held = 0) const {
    Values best = floor;
    for (unsigned resting = 0; resting < 1U << kUnknowns; ++resting) {
      if ((resting & held) != held) continue;
      const Values x = least_holding(resting, floor);
      if (std::equal(x.begin(), x.end(), floor.begin(), std::greater_equal()) && at(x) < at(best)) {
        best = x;
      }
    }
    return best;
  }
};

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
      start_[i] = comparison.costs.*predict::kAssumptions[i].nanoseconds;
      // Time that the samples cannot place goes to --call, where it favours no wiring.
      const double freedom = is_assumption(i, &CostModel::call_ns) ? 30 : 1;
      pull_[i] = kPull / std::pow(freedom * std::max(start_[i], least_change(i)), 2);
    }
  }

  Fit run(report::Progress& progress) {
    values_ = start_;
    errors_ = errors_at(values_, &sizes_);
    if (errors_.size() < 3) {
      throw Error(ErrorCode::InvalidArgument,
                  "--fit needs --results from a real cluster, with three or more sizes of up to "
                  "1 MiB: meshccl bench allreduce -b 8 -e 1M -f 2 -J FILE");
    }
    Fit fit{{}, errors_.size(), typical_error()};
    for (int round = 1; round <= 30 && improve(); ++round) {
      progress.now(fmt::format("fitting, round {}", round));
    }
    fit.costs = costs_at(values_);
    fit.error_after = typical_error();
    const Quadratic all = linearise(kLargestFittedBytes);
    const Quadratic short_calls = linearise(kLargestLatencyBytes);
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      const Quadratic& squares = is_assumption(i, &CostModel::kib_ns) ? all : short_calls;
      if (!is_pinned_down(squares, i)) fit.unsettled.emplace_back(predict::kAssumptions[i].name);
    }
    return fit;
  }

 private:
  CostModel costs_at(const Values& values) const {
    CostModel costs = comparison_.costs;
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      costs.*predict::kAssumptions[i].nanoseconds = std::lround(std::clamp(values[i], 0.0, 1e9));
    }
    return costs;
  }

  std::vector<double> errors_at(const Values& values,
                                std::vector<std::uint64_t>* sizes = nullptr) const {
    std::vector<double> errors;
    for (const ComparedWiring& wiring : comparison_.wirings) {
      std::map<Algorithm, predict::Predictor> predictors;
      for (const Measurement& measurement : wiring.measurements) {
        if (measurement.origin != Origin::Cluster) continue;
        const std::size_t count =
            std::count_if(measurement.samples.begin(), measurement.samples.end(),
                          [](const auto& sample) { return sample.bytes <= kLargestFittedBytes; });
        for (std::size_t i = 0; i < count; i += 1 + count / kMostFittedSizes) {
          const predict::Sample& sample = measurement.samples[i];
          const PlannerOptions options{algorithm_of(sample), false, costs_at(values)};
          predict::Predictor& predictor =
              predictors.try_emplace(options.algorithm, wiring.topology, options).first->second;
          const double seconds = predictor.call(measurement.collective, sample.bytes).seconds;
          errors.push_back(std::log(std::max(seconds, 1e-9) / sample.seconds));
          if (sizes != nullptr) sizes->push_back(sample.bytes);
        }
      }
    }
    return errors;
  }

  double typical_error() const {
    return std::expm1(std::sqrt(dot(errors_, errors_) / static_cast<double>(errors_.size())));
  }

  double misfit(const Values& values, const std::vector<double>& errors) const {
    double sum = dot(errors, errors);
    for (std::size_t i = 0; i < kUnknowns; ++i)
      sum += pull_[i] * std::pow(values[i] - start_[i], 2);
    return sum;
  }

  // Returns how the sum of the squared errors of the sizes up to `largest` changes with a step.
  Quadratic linearise(std::uint64_t largest) const {
    std::array<std::vector<double>, kUnknowns> slopes;
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      Values nudged = values_;
      const double nudge = std::round(std::max(values_[i] / 20, least_change(i)));
      nudged[i] += nudge;
      slopes[i] = errors_at(nudged);
      // Times, unlike their logarithms, are linear in the assumptions, however far the nudge.
      for (std::size_t k = 0; k < errors_.size(); ++k) {
        slopes[i][k] = sizes_[k] > largest ? 0 : std::expm1(slopes[i][k] - errors_[k]) / nudge;
      }
    }
    Quadratic squares;
    squares.terms =
        std::count_if(sizes_.begin(), sizes_.end(), [&](auto size) { return size <= largest; });
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      for (std::size_t k = 0; k < kUnknowns; ++k) squares.a[i][k] = dot(slopes[i], slopes[k]);
      squares.a[i][i] += pull_[i] * 1e-3;  // This keeps the matrix invertible.
      squares.b[i] = dot(slopes[i], errors_);
    }
    return squares;
  }

  Values step_to_zero() const {
    Values step{};
    std::transform(values_.begin(), values_.end(), step.begin(), std::negate());
    return step;
  }

  bool improve() {
    Quadratic pulled = linearise(kLargestFittedBytes);
    for (std::size_t i = 0; i < kUnknowns; ++i) {
      pulled.a[i][i] += pull_[i];
      pulled.b[i] += pull_[i] * (values_[i] - start_[i]);
    }
    const Values step = pulled.least_above(step_to_zero());
    for (const double share : {1.0, 0.4, 0.1}) {
      Values next = values_;
      for (std::size_t i = 0; i < kUnknowns; ++i) next[i] = std::round(next[i] + share * step[i]);
      std::vector<double> errors = errors_at(next);
      if (misfit(next, errors) >= 0.998 * misfit(values_, errors_)) continue;
      values_ = next;
      errors_ = std::move(errors);
      return true;
    }
    return false;
  }

  // Whether moving it by a third, either way, shifts the times by more than the noise.
  bool is_pinned_down(const Quadratic& squares, std::size_t i) const {
    const double noise = std::max(kLeastNoise, typical_error());
    const double tolerance =
        noise * noise * static_cast<double>(std::max<std::size_t>(squares.terms, 4));
    const double change = std::max(values_[i] / 3, least_change(i));
    for (const double step : {change, -change}) {
      if (values_[i] + step < 0) continue;
      Values floor = step_to_zero();
      floor[i] = step;
      if (squares.at(squares.least_above(floor, 1U << i)) <= tolerance) return false;
    }
    return true;
  }

  const Comparison& comparison_;
  Values start_{};
  Values pull_{};
  Values values_{};
  std::vector<double> errors_;
  std::vector<std::uint64_t> sizes_;  // Of the samples that errors_ is of.
};

}  // namespace

Fit fit_costs(const Comparison& comparison, report::Progress& progress) {
  return Fitter(comparison).run(progress);
}

}  // namespace meshccl::compare
