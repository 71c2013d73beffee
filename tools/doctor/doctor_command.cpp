// meshccl doctor: shows every port and cable, and what is wrong. It changes nothing.
#include <fmt/format.h>

#include <memory>

#include "lib/discovery/expect.hpp"
#include "lib/join/launcher.hpp"
#include "tools/command.hpp"
#include "tools/doctor/findings.hpp"
#include "topology/file.hpp"

namespace meshccl::doctor {
namespace {

struct DoctorOptions {
  bool json = false;
  std::string expect;
};

void add_mismatches(const Topology& expected, const join::Examination& found,
                    std::vector<discovery::Problem>& problems) {
  const discovery::Match match = discovery::match_wiring(expected, found.survey, found.wiring);
  problems.insert(problems.begin(), match.mismatches.begin(), match.mismatches.end());
  for (const std::string& cable : match.extra) {
    problems.push_back({discovery::Severity::Note, "extra-cable",
                        "the cable from " + cable + " is not in the file"});
  }
}

int run_doctor(const DoctorOptions& options) {
  const control::Settings settings = control::read_settings();
  const bool launched = join::is_launched(settings);
  if (!options.expect.empty() && !launched) {
    throw Error(ErrorCode::InvalidArgument,
                "--expect checks cables, so it must run on every host: set MESHCCL_ROOT=HOST:PORT "
                "and MESHCCL_SIZE=HOSTS on each, or use a launcher");
  }
  std::optional<Topology> expected;
  if (const std::string& name = options.expect.empty() ? settings.topology : options.expect;
      !name.empty()) {
    expected = load_topology(name);
  }
  const join::Examination found = join::examine(true);
  std::vector<discovery::Problem> problems =
      discovery::diagnose(found.survey, found.wiring, settings.transport);
  if (expected && launched) add_mismatches(*expected, found, problems);
  try {
    discovery::check_transport(found.survey, found.wiring, settings.transport);
  } catch (const Error& error) {
    problems.insert(problems.begin(), {discovery::Severity::Fault, "transport", error.what(),
                                       "unset MESHCCL_TRANSPORT"});
  }
  for (const std::string& warning : control::misspelt_settings())
    problems.push_back({discovery::Severity::Note, "setting", warning});
  if (found.rank == 0) {
    const std::string title =
        fmt::format("Ranks: {}, hosts: {}", found.survey.host_of.size(), found.survey.hosts.size());
    fmt::print("{}", options.json
                         ? findings_json(found, problems)
                         : report::to_text({title, {port_section(found), cable_section(found)}}) +
                               problems_text(problems));
  }
  // A launcher ends the job when any rank fails, so only the one that has printed may.
  return found.rank == 0 && has_faults(problems) ? 1 : 0;
}

tools::Command make_doctor_command() {
  const auto options = std::make_shared<DoctorOptions>();
  return {
      "doctor",
      "Check this host, or every host and cable of a job, and say how to fix each fault",
      {{"--json", &options->json, "Print JSON"},
       {"--expect", &options->expect, "A topology file, cable table or shape to check against"}},
      [options] { return run_doctor(*options); }};
}

const tools::Registration kDoctorCommand(make_doctor_command);

}  // namespace
}  // namespace meshccl::doctor
