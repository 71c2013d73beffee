// Merges what many processes write into one stream, in which every line names its writer.
#pragma once

#include <map>

#include "tools/launch/pipes.hpp"

namespace meshccl::launch {

/// An unfinished line is held back for a moment, so that lines stay whole, and then shown as it
/// grows, so that prompts and progress bars work.
class LabelledOutput {
 public:
  LabelledOutput(int fd, bool shows_labels) : outlet_(fd), shows_labels_(shows_labels) {}

  /// `label` tells the writers apart even where it is not shown.
  void add(const std::string& label, std::string_view bytes);
  /// Shows the writer's unfinished line now.
  void release(const std::string& label);
  /// Ends a labelled line that is still open.
  void end_line();
  void flush();
  void watch(os::Waiter& waiter) const;
  const Outlet& outlet() const { return outlet_; }

 private:
  struct Held {
    std::string text;
    os::Deadline until;
  };

  void show(const std::string& label, std::string_view text);

  Outlet outlet_;
  bool shows_labels_;
  std::map<std::string, Held> held_;
  std::optional<std::string> open_by_;  ///< The writer of the line that has not ended.
  bool at_left_edge_ = true;
};

}  // namespace meshccl::launch
