// Collects an imported file's cables, and refuses those that cannot be plugged in.
#pragma once

#include <array>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "topology/topology.hpp"

namespace meshccl {

struct ListedCable {
  std::string where;  ///< Its place in the file, such as "row 3".
  std::array<std::string, 2> nodes;
  std::array<std::string, 2> ports;
  Speed speed = 0;
};

/// Names match whatever their case, as host names do. Ranks follow the order of first mention.
class CableList {
 public:
  explicit CableList(std::string source) : source_(std::move(source)) {}

  [[noreturn]] void refuse(const std::string& where, const std::string& cause) const;
  [[noreturn]] void refuse(int row, const std::string& cause) const {
    refuse(row_name(row), cause);
  }
  int add_node(const std::string& written, const std::string& where, bool is_switch = false);
  /// A cable that is listed again from its other end counts once.
  void add_cable(const ListedCable& listed);
  /// Tells the user of an assumption, once.
  void add_note(const std::string& sentence);
  /// Tells the user that a row was left out.
  void skip_row(int row);
  Topology finish();

  static std::string row_name(int row);
  /// "row 3", or "rows 3, 4, 9"; a long list is cut short.
  static std::string row_names(const std::vector<int>& rows);

 private:
  std::string source_;
  Topology topology_;
  int ranks_ = 0;
  std::map<std::string, int> node_by_name_;
  std::map<std::pair<int, std::string>, std::size_t> cable_by_port_;
  std::vector<std::string> where_node_;
  std::vector<std::string> where_cable_;
  std::vector<int> skipped_rows_;
};

}  // namespace meshccl
