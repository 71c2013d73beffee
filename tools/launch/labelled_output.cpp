#include "tools/launch/labelled_output.hpp"

namespace meshccl::launch {
namespace {

constexpr std::chrono::milliseconds kLineHold{500};
constexpr std::size_t kLongestHeldLine = 1 << 20;

}  // namespace

void LabelledOutput::add(const std::string& label, std::string_view bytes) {
  if (const std::size_t last = bytes.rfind('\n'); last != std::string_view::npos) {
    release(label);
    show(label, bytes.substr(0, last + 1));
    bytes.remove_prefix(last + 1);
  }
  if (bytes.empty()) return;
  Held& held = held_.try_emplace(label, Held{"", os::deadline_in(kLineHold)}).first->second;
  held.text += bytes;
  if (open_by_ == label || held.text.size() > kLongestHeldLine) release(label);
}

void LabelledOutput::release(const std::string& label) {
  if (const auto entry = held_.extract(label)) show(label, entry.mapped().text);
}

void LabelledOutput::show(const std::string& label, std::string_view text) {
  if (open_by_ != label) end_line();
  while (!text.empty()) {
    // A progress bar returns to the left edge and draws its line again, so it needs the label
    // again.
    const bool continues = open_by_ && (text.front() == '\n' || text.front() == '\r');
    if (shows_labels_ && at_left_edge_ && !continues) outlet_.add(label);
    const std::string_view part =
        text.substr(0, std::min(text.find_first_of("\r\n"), text.size() - 1) + 1);
    outlet_.add(part);
    at_left_edge_ = part.back() == '\n' || part.back() == '\r';
    open_by_ = part.back() == '\n' ? std::nullopt : std::optional(label);
    text.remove_prefix(part.size());
  }
}

void LabelledOutput::end_line() {
  if (open_by_ && shows_labels_) outlet_.add("\n");
  open_by_.reset();
  at_left_edge_ = true;
}

void LabelledOutput::flush() {
  for (auto entry = held_.begin(); entry != held_.end();) {
    const auto current = entry++;
    // While the outlet is full, nothing is read, and the rest of the line may be waiting.
    if (outlet_.full()) current->second.until = os::deadline_in(kLineHold);
    if (os::has_passed(current->second.until)) release(std::string(current->first));
  }
  outlet_.flush();
}

void LabelledOutput::watch(os::Waiter& waiter) const {
  outlet_.watch(waiter);
  for (const auto& entry : held_) waiter.until(entry.second.until);
}

}  // namespace meshccl::launch
