// Hosts stand on a circle in order, and switches inside it.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numbers>

#include "tools/report/pictures.hpp"
#include "tools/report/report.hpp"
#include "topology/units.hpp"

namespace meshccl::report {
namespace {

// With more, labels would cover each other; each cable still has its tooltip.
constexpr std::size_t kMostLabelledCables = 12;
constexpr std::size_t kMostLabelledNodes = 7;
constexpr double kLetterWidth = 7.5;

struct Spot {
  double x = 0;
  double y = 0;
};

// All the cables between two nodes, drawn as one line with a strand each.
using Bundle = std::vector<int>;

std::string speeds_of(const Topology& topology, const Bundle& cables) {
  std::map<Speed, int> counts;
  for (const int cable : cables) ++counts[topology.cables[cable].speed];
  std::string text;
  for (const auto& entry : counts) {
    text += fmt::format("{}{}{}", text.empty() ? "" : "+",
                        entry.second > 1 ? fmt::format("{}×", entry.second) : "",
                        format_speed(entry.first));
  }
  return text;
}

// From pale blue when idle to deep blue when full.
std::string load_colour(double load) {
  const auto mix = [&](double idle, double full) {
    return std::lround(std::lerp(idle, full, std::clamp(load, 0.0, 1.0)));
  };
  return fmt::format("#{:02x}{:02x}{:02x}", mix(208, 8), mix(222, 72), mix(238, 160));
}

class WiringPicture {
 public:
  WiringPicture(const Topology& topology, const std::vector<double>& loads)
      : topology_(topology), loads_(loads), spots_(topology.nodes.size()) {
    for (int i = 0; i < static_cast<int>(topology.cables.size()); ++i) {
      const Cable& cable = topology.cables[i];
      bundles_[std::minmax(cable.ends[0].node, cable.ends[1].node)].push_back(i);
      fastest_ = std::max(fastest_, cable.speed);
    }
    place_nodes();
  }

  std::string draw() const {
    std::string lines;
    std::string labels;
    for (const auto& [nodes, bundle] : bundles_) {
      const Spot a = spots_[nodes.first];
      const Spot b = spots_[nodes.second];
      for (std::size_t i = 0; i < bundle.size(); ++i) lines += strand(a, b, bundle, i);
      if (bundles_.size() <= kMostLabelledCables && spots_.size() <= kMostLabelledNodes) {
        labels += cable_label(a, b, bundle);
      }
    }
    Spot reach{60, 40};
    for (std::size_t i = 0; i < spots_.size(); ++i) {
      labels += node_box(topology_.nodes[i], spots_[i]);
      reach.x = std::max(reach.x, std::abs(spots_[i].x) + box_width(topology_.nodes[i]) / 2 + 30);
      reach.y = std::max(reach.y, std::abs(spots_[i].y) + 24);
    }
    return fmt::format(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"{:.0f} {:.0f} {:.0f} {:.0f}\" "
        "font-family=\"sans-serif\" font-size=\"12\" text-anchor=\"middle\" role=\"img\">"
        "<title>{}</title>\n{}{}</svg>\n",
        -reach.x, -reach.y, 2 * reach.x, 2 * reach.y, escape_xml(topology_.name), lines, labels);
  }

 private:
  static std::string label_of(const Node& node) {
    return node.seats.size() > 1 ? fmt::format("{} ×{}", node.name, node.seats.size()) : node.name;
  }
  static double box_width(const Node& node) {
    return 14 + kLetterWidth * static_cast<double>(text_width(label_of(node)));
  }

  void place_nodes() {
    // Hosts, then switches with hosts, then switches of switches.
    std::vector<int> level(spots_.size(), 2);
    for (const Cable& cable : topology_.cables) {
      for (const int side : {0, 1}) {
        if (!topology_.nodes[cable.ends[side].node].is_switch())
          level[cable.ends[1 - side].node] = 1;
      }
    }
    std::array<std::vector<int>, 3> circles;
    double widest = 0;
    for (int i = 0; i < static_cast<int>(spots_.size()); ++i) {
      circles[topology_.nodes[i].is_switch() ? level[i] : 0].push_back(i);
      if (!topology_.nodes[i].is_switch()) widest = std::max(widest, box_width(topology_.nodes[i]));
    }
    const auto hosts = static_cast<double>(circles[0].size());
    double radius = std::max(140.0, hosts * (widest + 6) / (2 * std::numbers::pi));
    for (const std::vector<int>& circle : circles) {
      const auto count = static_cast<double>(circle.size());
      for (std::size_t i = 0; count > 1 && i < circle.size(); ++i) {
        const double angle = (2 * static_cast<double>(i) - 1) * std::numbers::pi / count;
        spots_[circle[i]] = {radius * std::sin(angle), -radius * std::cos(angle)};
      }
      radius *= 0.55;
    }
  }

  std::string strand(Spot a, Spot b, const Bundle& bundle, std::size_t index) const {
    const int id = bundle[index];
    const Cable& cable = topology_.cables[id];
    const auto count = static_cast<double>(bundle.size());
    const double gap = std::min(6.0, 18 / count);
    const double aside = (static_cast<double>(index) - (count - 1) / 2) * gap /
                         std::max(1.0, std::hypot(b.x - a.x, b.y - a.y));
    const Spot shift{(b.y - a.y) * aside, (a.x - b.x) * aside};
    const auto end_name = [&](const CableEnd& end) {
      return escape_xml(topology_.nodes[end.node].name + (end.port.empty() ? "" : " ") + end.port);
    };
    return fmt::format(
        "<path d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\" stroke=\"{}\" stroke-width=\"{:.1f}\"{}>"
        "<title>{} to {}, {}{}</title></path>\n",
        a.x + shift.x, a.y + shift.y, b.x + shift.x, b.y + shift.y,
        load_colour(loads_.empty() ? 0.7 : loads_[id]),
        gap * (0.15 + 0.5 * static_cast<double>(cable.speed) / static_cast<double>(fastest_)),
        cable.standby ? " stroke-dasharray=\"4 4\"" : "", end_name(cable.ends[0]),
        end_name(cable.ends[1]), format_speed(cable.speed),
        loads_.empty() ? "" : fmt::format(", {:.0f}% busy", 100 * loads_[id]));
  }

  std::string cable_label(Spot a, Spot b, const Bundle& bundle) const {
    // Cables through the centre all cross there, so their labels stand aside.
    const double along = std::hypot(a.x + b.x, a.y + b.y) < 1 && bundles_.size() > 1 ? 0.27 : 0.5;
    const Spot spot{std::lerp(a.x, b.x, along), std::lerp(a.y, b.y, along)};
    std::string text = speeds_of(topology_, bundle);
    if (!loads_.empty()) {
      double load = 0;
      for (const int id : bundle) load = std::max(load, loads_[id]);
      text += fmt::format(" {:.0f}%", 100 * load);
    }
    const double width = 6 + 6.6 * static_cast<double>(text_width(text));
    return fmt::format(
        "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"15\" rx=\"4\" fill=\"#fff\"/>"
        "<text x=\"{:.1f}\" y=\"{:.1f}\" font-size=\"10.5\" fill=\"#1c2430\">{}</text>\n",
        spot.x - width / 2, spot.y - 7.5, width, spot.x, spot.y + 4, text);
  }

  static std::string node_box(const Node& node, Spot spot) {
    const double width = box_width(node);
    return fmt::format(
        "<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"26\" rx=\"{}\" fill=\"{}\"/>"
        "<text x=\"{:.1f}\" y=\"{:.1f}\" fill=\"#fff\">{}</text>\n",
        spot.x - width / 2, spot.y - 13, width, node.is_switch() ? 2 : 13,
        node.is_switch() ? "#6b7688" : "#1c2430", spot.x, spot.y + 4, escape_xml(label_of(node)));
  }

  const Topology& topology_;
  const std::vector<double>& loads_;
  std::vector<Spot> spots_;
  std::map<std::pair<int, int>, Bundle> bundles_;
  Speed fastest_ = 1;
};

// Graphviz expands entities even in quoted labels.
std::string dot_label(std::string_view text) {
  std::string plain;
  for (const char c : text) plain += c == '&' ? "&amp;" : std::string(1, c);
  return quote_string(plain);
}

}  // namespace

std::string wiring_svg(const Topology& topology, const std::vector<double>& loads) {
  return WiringPicture(topology, loads).draw();
}

Figure wiring_figure(const Topology& topology, const std::vector<double>& loads,
                     std::string caption) {
  return {topology.name, wiring_svg(topology, loads), std::move(caption),
          topology.nodes.size() > 20};
}

std::string wiring_dot(const Topology& topology) {
  std::string out = "graph wiring {\n  layout=circo\n";
  for (std::size_t i = 0; i < topology.nodes.size(); ++i) {
    const Node& node = topology.nodes[i];
    out += fmt::format("  n{} [label={}{}]\n", i, dot_label(node.name),
                       node.is_switch() ? " shape=box" : "");
  }
  for (const Cable& cable : topology.cables) {
    const auto& [a, b] = cable.ends;
    out += fmt::format("  n{} -- n{} [label=\"{}\"{}{}{}]\n", a.node, b.node,
                       format_speed(cable.speed),
                       a.port.empty() ? "" : " taillabel=" + dot_label(a.port),
                       b.port.empty() ? "" : " headlabel=" + dot_label(b.port),
                       cable.standby ? " style=dashed" : "");
  }
  return out + "}\n";
}

}  // namespace meshccl::report
