// meshccl copy: copies rank 0's file or folder to the other ranks, over all the cables.
#include <fmt/format.h>

#include <csignal>
#include <memory>

#include "tools/command.hpp"
#include "tools/copy/transfer.hpp"
#include "tools/report/output.hpp"
#include "tools/report/report.hpp"

namespace meshccl::copy {
namespace {

struct CopyOptions {
  std::string source, destination;
};

double gbps_of(const Outcome& outcome) {
  return static_cast<double>(outcome.sent_bytes) * 8e-9 / outcome.seconds;
}

std::string progress_line(const Outcome& outcome) {
  return fmt::format(
      "{}% of {}; sent {} at {} Gbit/s",
      100 * outcome.checked_bytes / std::max(outcome.totals.bytes, outcome.checked_bytes),
      report::show_bytes(outcome.totals.bytes), report::show_bytes(outcome.sent_bytes),
      report::show_number(gbps_of(outcome)));
}

std::string summary(const Outcome& outcome, double bound_gbps) {
  if (outcome.copies == 0)
    return "Nothing to copy: no rank has a DEST other than the source itself.";
  std::string text =
      fmt::format("Copied {} file{}, {}, to {} place{} in {}: sent {}", outcome.totals.files,
                  outcome.totals.files == 1 ? "" : "s", report::show_bytes(outcome.checked_bytes),
                  outcome.copies, outcome.copies == 1 ? "" : "s",
                  report::show_seconds(outcome.seconds), report::show_bytes(outcome.sent_bytes));
  if (outcome.sent_bytes > 0) {
    text += fmt::format(" at {} Gbit/s (the bound is {})", report::show_number(gbps_of(outcome)),
                        report::show_number(bound_gbps));
  }
  if (const std::uint64_t skipped = outcome.checked_bytes - outcome.sent_bytes; skipped > 0) {
    text += fmt::format("; {} was there already", report::show_bytes(skipped));
  }
  return text + ".";
}

int run_copy(const CopyOptions& options) {
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on file size is then an error like a full disk.
  Communicator job = Communicator::from_env();
  const bool uses_source = job.rank() == 0 || options.destination.empty();
  report::Progress progress;
  const Outcome outcome = transfer(job, uses_source ? options.source : options.destination,
                                   [&](const Outcome& now) { progress.now(progress_line(now)); });
  if (job.rank() != 0) return 0;
  const double bound_gbps =
      outcome.sent_bytes > 0 ? job.explain(Collective::Broadcast, kBatchBytes).bound_gbps : 0;
  fmt::print("{}\n", summary(outcome, bound_gbps));
  return 0;
}

tools::Command make_copy_command() {
  const auto options = std::make_shared<CopyOptions>();
  return {"copy",
          "Copy rank 0's file or folder to the other ranks, as one rank of a job",
          {{"SRC", &options->source, "The file or folder on rank 0", true},
           {"DEST", &options->destination, "The copy itself, on each other rank; by default SRC"}},
          [options] { return run_copy(*options); }};
}

const tools::Registration kCopyCommand(make_copy_command);

}  // namespace
}  // namespace meshccl::copy
