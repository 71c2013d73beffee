#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "tools/report/pictures.hpp"
#include "tools/report/report.hpp"

namespace meshccl::report {
namespace {

constexpr double kPlotLeft = 68;
constexpr double kPlotRight = 496;
constexpr double kPlotTop = 12;
constexpr double kPlotBottom = 232;
constexpr double kLegendLine = 17;

// Okabe and Ito's colours, with dashes too, because equal wirings lie on top of each other.
constexpr std::array<const char*, 6> kSeriesColours = {"#0072b2", "#d55e00", "#009e73",
                                                       "#cc79a7", "#e69f00", "#56b4e9"};
constexpr std::array<const char*, 4> kSeriesDashes = {"none", "8 5", "2 4", "10 3 2 3"};

class LogAxis {
 public:
  LogAxis(const std::vector<Series>& series, int dimension, Scale scale) : scale_(scale) {
    for (const Series& one : series) {
      for (const auto& point : one.points) {
        if (point[0] <= 0 || point[1] <= 0) continue;
        low_ = std::min(low_, point[dimension]);
        high_ = std::max(high_, point[dimension]);
      }
    }
    if (low_ > high_) low_ = high_ = 1;
    const double margin = std::pow(std::max(high_ / low_, 4.0), 0.04);
    low_ /= margin;
    high_ *= margin;
  }

  double share(double value) const { return std::log(value / low_) / std::log(high_ / low_); }

  std::vector<double> ticks() const {
    const double span = high_ / low_;
    double factor = span > 64 ? 10 : 2;
    if (scale_ != Scale::Bytes && span > 4 && span <= 200) return round_ticks();
    if (scale_ == Scale::Bytes && span > 64) factor = span > 1e4 ? 32 : 4;
    // Counting from a microsecond or a millisecond keeps times round.
    const double unit = scale_ != Scale::Seconds ? 1 : high_ < 2e-3 ? 1e-6 : 1e-3;
    std::vector<double> found;
    double tick = unit * std::pow(factor, std::ceil(std::log(low_ / unit) / std::log(factor)));
    while (tick <= high_) {
      found.push_back(tick);
      tick *= factor;
    }
    return found.empty() ? std::vector{std::sqrt(low_ * high_)} : found;
  }

  std::string show(double value) const {
    if (scale_ == Scale::Bytes) return show_bytes(std::llround(value));
    if (scale_ == Scale::Plain) return fmt::format("{:.5g}", value);
    if (value > 0.999) return fmt::format("{:.4g} s", value);
    return value > 0.999e-3 ? fmt::format("{:.4g} ms", value * 1e3)
                            : fmt::format("{:.4g} us", value * 1e6);
  }

 private:
  std::vector<double> round_ticks() const {
    std::vector<double> found;
    for (int power = static_cast<int>(std::floor(std::log10(low_))); power <= std::log10(high_);
         ++power) {
      for (const double lead : {1, 2, 5}) {
        const double tick = lead * std::pow(10, power);
        if (tick >= low_ && tick <= high_) found.push_back(tick);
      }
    }
    return found;
  }

  Scale scale_;
  double low_ = HUGE_VAL;
  double high_ = 0;
};

std::string series_marks(const Series& series, const std::vector<std::array<double, 2>>& spots) {
  const char* colour = kSeriesColours[series.colour % kSeriesColours.size()];
  std::string marks;
  std::string path;
  for (const auto& [x, y] : spots) {
    path += fmt::format("{:.1f},{:.1f} ", x, y);
    marks += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5" fill="#fff" stroke="{}" )"
                         R"(stroke-width="2"/>)",
                         x, y, colour);
  }
  if (series.measured) return marks + '\n';
  if (spots.size() == 1) path += fmt::format("{:.1f},{:.1f}", spots[0][0] + 8, spots[0][1]);
  return fmt::format(
      "<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"2.2\" "
      "stroke-dasharray=\"{}\"/>\n",
      path, colour, kSeriesDashes[series.colour % kSeriesDashes.size()]);
}

std::string plot_text(double x, double y, const char* anchor, const std::string& text) {
  return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", x, y, anchor,
                     escape_xml(text));
}

}  // namespace

std::string plot_svg(const std::vector<Series>& series, const Axis& x, const Axis& y) {
  const LogAxis across(series, 0, x.scale);
  const LogAxis up(series, 1, y.scale);
  const auto at_x = [&](double value) {
    return std::lerp(kPlotLeft, kPlotRight, across.share(value));
  };
  const auto at_y = [&](double value) { return std::lerp(kPlotBottom, kPlotTop, up.share(value)); };
  std::string grid;
  std::string body = plot_text((kPlotLeft + kPlotRight) / 2, kPlotBottom + 34, "middle", x.label) +
                     "<g transform=\"rotate(-90)\">" +
                     plot_text(-(kPlotTop + kPlotBottom) / 2, 11, "middle", y.label) + "</g>";
  for (const double tick : across.ticks()) {
    grid += fmt::format("M{:.1f} {}V{}", at_x(tick), kPlotTop, kPlotBottom);
    body += plot_text(at_x(tick), kPlotBottom + 16, "middle", across.show(tick));
  }
  for (const double tick : up.ticks()) {
    grid += fmt::format("M{} {:.1f}H{}", kPlotLeft, at_y(tick), kPlotRight);
    body += plot_text(kPlotLeft - 6, at_y(tick) + 4, "end", up.show(tick));
  }
  double legend = kPlotBottom + 36;
  for (const Series& one : series) {
    std::vector<std::array<double, 2>> spots;
    for (const auto& point : one.points) {
      if (point[0] > 0 && point[1] > 0) spots.push_back({at_x(point[0]), at_y(point[1])});
    }
    legend += kLegendLine;
    body += series_marks(one, spots) +
            series_marks(one, {{kPlotLeft, legend - 4}, {kPlotLeft + 26, legend - 4}}) +
            plot_text(kPlotLeft + 36, legend, "start", one.name);
  }
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 516 {}\" font-family=\"sans-serif\" "
      "font-size=\"11.5\" fill=\"#3d4757\" role=\"img\">\n<path d=\"{}\" stroke=\"#e6e9ee\"/>"
      "<path d=\"M{} {}V{}H{}\" fill=\"none\" stroke=\"#9aa3b1\"/>\n{}</svg>\n",
      legend + 8, grid, kPlotLeft, kPlotTop, kPlotBottom, kPlotRight, body);
}

}  // namespace meshccl::report
