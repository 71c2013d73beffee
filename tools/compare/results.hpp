// Measured times: read from files, or taken in the lab.
#pragma once

#include "tools/compare/comparison.hpp"

namespace meshccl::compare {

struct SavedResults {
  std::vector<Measurement> measurements;  ///< One for each collective, in order of size.
  std::optional<Topology> lab = {};       ///< The slowed wiring, if they come from a lab.
};

/// Reads the JSON of `meshccl bench`, or the table that it and nccl-tests print. `stated` is the
/// user's answer for a table that could be of several collectives.
SavedResults parse_results(std::string_view text, const std::string& source,
                           std::optional<Collective> stated);
/// "FILE" goes to the one wiring with as many ranks, and "WIRING=FILE" to the one named.
void add_results(Comparison& comparison, const std::string& argument,
                 std::optional<Collective> stated);
/// The time of each call, from the JSON of `meshccl replay`.
std::vector<double> parse_replay(std::string_view text);

/// Runs this program in a lab of each wiring. `workload` is the preset or file, if there is one.
void measure_in_lab(Comparison& comparison, const std::string& workload,
                    report::Progress& progress);

}  // namespace meshccl::compare
