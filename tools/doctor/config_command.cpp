// meshccl config: prints every setting.
#include <fmt/format.h>

#include "lib/control/settings.hpp"
#include "tools/command.hpp"
#include "tools/report/report.hpp"

namespace meshccl::doctor {
namespace {

int print_settings() {
  for (const control::SettingInfo& row : control::describe_settings(control::read_settings())) {
    const std::string usual = row.default_value.empty() ? "unset" : row.default_value;
    fmt::print("{}={}\n    {}.\n    Takes {}. Default: {}.{}\n", row.name,
               report::one_line(row.value), row.help, row.accepts, usual,
               row.must_agree ? " All ranks must agree." : "");
  }
  for (const std::string& warning : control::misspelt_settings())
    fmt::print(stderr, "{}\n", warning);
  return 0;
}

tools::Command make_config_command() {
  return {"config", "Print every setting, with its value in this environment", {}, print_settings};
}

const tools::Registration kConfigCommand(make_config_command);

}  // namespace
}  // namespace meshccl::doctor
