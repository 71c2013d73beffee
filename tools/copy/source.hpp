// Rank 0's file or folder, read as a series of batches.
#pragma once

#include <filesystem>
#include <optional>

#include "lib/os/descriptor.hpp"
#include "tools/copy/batch.hpp"

namespace meshccl::copy {

class Source {
 public:
  /// Throws unless `path` is a file or a folder.
  explicit Source(std::filesystem::path path);

  /// Walks the whole tree, without reading any file.
  Totals count() const;
  Place place() const;
  /// The walk will fail if it meets one of these folders, which are being written.
  void avoid(std::vector<Place> destinations) { destinations_ = std::move(destinations); }

  /// The next batch. Its pieces go into `data`, back to back, and take at most `room` bytes.
  Batch read_batch(char* data, std::size_t room);

 private:
  /// Nothing for an entry that is not copied.
  std::optional<Item> describe(const std::filesystem::path& path) const;
  std::optional<Item> describe_link(const std::filesystem::path& path, Item item) const;
  /// False at the end of the tree.
  bool open_next();
  void check_unchanged(const Item& item) const;

  std::filesystem::path given_, root_;  ///< The second has no links in it.
  bool is_folder_ = false;
  std::vector<Place> destinations_;
  std::filesystem::recursive_directory_iterator walk_;
  bool walk_started_ = false;
  std::filesystem::path path_;   ///< Of `current_`.
  std::optional<Item> current_;  ///< What is left of the entry that the last batch ended in.
  os::Descriptor file_;
};

}  // namespace meshccl::copy
