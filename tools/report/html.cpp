#include <fmt/format.h>

#include "tools/report/report.hpp"

namespace meshccl::report {
namespace {

constexpr std::string_view kPageStyle = R"(
body { margin: 0 auto; padding: 24px; max-width: 1120px; background: #f6f7f9; color: #1c2430;
       font: 15px/1.5 system-ui, sans-serif; overflow-wrap: anywhere }
h1 { font-size: 25px; margin: 0 0 8px }
h2, summary { font-size: 18px; font-weight: bold; margin: 28px 0 8px }
summary { cursor: pointer }
p { margin: 6px 0; color: #3d4757 }
.figures { display: flex; flex-wrap: wrap; gap: 12px; margin: 12px 0 }
figure, .scroll { background: #fff; border: 1px solid #dde1e7; border-radius: 8px }
figure { flex: 1 1 280px; max-width: 345px; margin: 0; padding: 12px }
figure.wide { flex-basis: 420px; max-width: 530px }
figure svg { display: block; width: 100%; height: auto }
figure small { display: block; color: #5b6678; font-size: 12.5px }
figcaption { font-weight: bold }
.scroll { overflow-x: auto; margin: 12px 0 }
table { border-collapse: collapse; width: 100%; font-size: 14px;
        font-variant-numeric: tabular-nums; overflow-wrap: normal }
th, td { padding: 5px 12px; text-align: left; vertical-align: top }
th { border-bottom: 1px solid #dde1e7 }
td { font: 13px/1.6 ui-monospace, monospace; white-space: pre-wrap }
td:first-child { font: inherit; color: #5b6678; white-space: pre }
tbody tr:nth-child(even) { background: #f6f7f9 }
)";

std::string html_row(const std::vector<std::string>& cells, const char* tag) {
  std::string out = "<tr>";
  for (const std::string& cell : cells) out += fmt::format("<{0}>{1}</{0}>", tag, escape_xml(cell));
  return out + "</tr>\n";
}

std::string html_body(const Section& section) {
  std::string out;
  for (const std::string& paragraph : section.text) out += "<p>" + escape_xml(paragraph) + "</p>\n";
  if (!section.figures.empty()) {
    out += "<div class=\"figures\">\n";
    for (const Figure& figure : section.figures) {
      out += fmt::format("<figure{}><figcaption>{}</figcaption>\n{}<small>{}</small></figure>\n",
                         figure.wide ? " class=\"wide\"" : "", escape_xml(figure.title), figure.svg,
                         escape_xml(figure.caption));
    }
    out += "</div>\n";
  }
  if (section.table.rows.empty()) return out;
  out += "<div class=\"scroll\"><table><thead>" + html_row(section.table.header, "th") +
         "</thead><tbody>\n";
  for (const auto& row : section.table.rows) out += html_row(row, "td");
  return out + "</tbody></table></div>\n";
}

}  // namespace

std::string to_html(const Report& report) {
  std::string out = fmt::format(
      "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n"
      "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n"
      "<title>{0}</title>\n<style>{1}</style></head>\n<body><h1>{0}</h1>\n",
      escape_xml(report.title), kPageStyle);
  for (const Section& section : report.sections) {
    const std::string title = escape_xml(section.title);
    if (section.detail) {
      out +=
          fmt::format("<details><summary>{}</summary>\n{}</details>\n", title, html_body(section));
    } else {
      out += (title.empty() ? "" : "<h2>" + title + "</h2>\n") + html_body(section);
    }
  }
  return out + "</body></html>\n";
}

}  // namespace meshccl::report
