// meshccl top: shows the cables and ranks of the jobs that have a rank on this host.
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <memory>
#include <meshccl/error.hpp>
#include <sstream>
#include <thread>
#include <utility>

#include "tools/command.hpp"
#include "tools/report/output.hpp"
#include "tools/top/view.hpp"

namespace meshccl::top {
namespace {

// The time between the two samples of one view, and between views on a terminal.
constexpr std::chrono::milliseconds kSingleSpan{500}, kLiveSpan{1000};

struct TopOptions {
  bool json = false, prometheus = false, once = false;
};

// Takes new samples, and puts them in place of `samples`.
std::vector<JobView> look(std::vector<Sample>& samples) {
  const std::vector<Sample> earlier = std::exchange(samples, sample_jobs());
  std::vector<JobView> views;
  for (const Sample& now : samples) {
    const auto before = std::find_if(earlier.begin(), earlier.end(), [&](const Sample& each) {
      return each.slot == now.slot && each.ranks.at(each.asked).pid == now.ranks.at(now.asked).pid;
    });
    views.push_back(view_of(before == earlier.end() ? nullptr : &*before, now));
  }
  return views;
}

// Draws over the last view, and leaves out what does not fit.
void draw(const std::string& text) {
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row < 3) size = {24, 80};
  std::string screen = "\x1b[H\x1b[?7l";  // To the top left corner, and no wrapping.
  std::istringstream lines(text);
  int rows = 0;
  for (std::string line; std::getline(lines, line) && ++rows < size.ws_row;) {
    const bool is_cut = rows == size.ws_row - 1 && lines.peek() != EOF;
    screen += "\x1b[2K" + (is_cut ? "... (--once prints it all)" : line) + "\n";
  }
  fmt::print("{}\x1b[?7h\x1b[J", screen);
  std::fflush(stdout);
}

[[noreturn]] void watch(std::vector<Sample> samples) {
  for (;;) {
    const auto next = std::chrono::steady_clock::now() + kLiveSpan;
    try {
      draw(to_text(look(samples)));
    } catch (const Error& error) {
      samples.clear();
      draw(fmt::format("Waiting: {}.\n", error.what()));
    }
    std::this_thread::sleep_until(next);
  }
}

int run_top(const TopOptions& options) {
  report::require_one_format({options.json, options.prometheus}, "--json and --prometheus");
  std::vector<Sample> samples = sample_jobs();
  std::this_thread::sleep_for(kSingleSpan);
  if (!options.json && !options.prometheus && !options.once && ::isatty(STDOUT_FILENO) != 0) {
    watch(std::move(samples));
  }
  const std::vector<JobView> views = look(samples);
  fmt::print("{}", options.json         ? to_json(views)
                   : options.prometheus ? to_prometheus(views)
                                        : to_text(views));
  return 0;
}

tools::Command make_top_command() {
  const auto options = std::make_shared<TopOptions>();
  return {"top",
          "Watch the cables and ranks of a running job, from any of its hosts",
          {{"--once", &options->once, "Print one view, even on a terminal"},
           {"--json", &options->json, "Print one view as JSON"},
           {"--prometheus", &options->prometheus, "Print one view as Prometheus metrics"}},
          [options] { return run_top(*options); }};
}

const tools::Registration kTopCommand(make_top_command);

}  // namespace
}  // namespace meshccl::top
