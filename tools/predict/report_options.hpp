// What the options of compare, design, cables and plan have in common.
#pragma once

#include <fmt/format.h>

#include "tools/command.hpp"
#include "tools/report/output.hpp"
#include "tools/report/report.hpp"

namespace meshccl::predict {

/// The items of "a,b,c".
inline std::vector<std::string> split_list(const std::string& list) {
  std::vector<std::string> items;
  for (std::size_t at = 0; at < list.size(); at += items.back().size() + 1) {
    items.push_back(list.substr(at, list.find(',', at) - at));
  }
  return items;
}

struct ReportOptions {
  bool json = false;
  bool csv = false;
  std::string html;

  void add_arguments(std::vector<tools::Argument>& arguments) {
    arguments.insert(arguments.end(),
                     {{"--json", &json, "Print JSON"},
                      {"--csv", &csv, "Print CSV"},
                      {"--html", &html, "Also write a report with pictures to this file"}});
  }

  /// Whether stdout will hold a format that has no place for notes.
  bool is_for_programs() const { return json || csv; }
  void check() const { report::require_one_format({json, csv}, "--json and --csv"); }

  template <class Result>
  void show(const Result& result, const report::Report& report, const report::Table& table) const {
    fmt::print("{}", json  ? to_json(result)
                     : csv ? report::to_csv(table)
                           : report::to_text(report));
    if (!html.empty()) report::write_file(html, report::to_html(report));
  }
};

}  // namespace meshccl::predict
