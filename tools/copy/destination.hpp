// One rank's copy. Every path below its top is opened one name at a time, following no link, so
// nothing that is there already can lead a write outside it.
#pragma once

#include <filesystem>
#include <functional>

#include "lib/os/descriptor.hpp"
#include "tools/copy/batch.hpp"

namespace meshccl::copy {

/// Where this rank has a piece already.
enum class Holding : std::uint8_t {
  Nowhere,
  InFile,  ///< In the file that has the final name.
  InPart,  ///< In what an earlier run left unfinished.
};

class Destination {
 public:
  /// Makes the folder, or the folder that the file goes in.
  Destination(std::filesystem::path path, const Totals& source);

  Place place() const;
  /// The copy will fail if it would write into this folder, which is being read.
  void avoid(const Place& source) { source_ = source; }

  /// One for each piece of the batch, in order. It also makes the batch's folders.
  std::vector<Holding> survey(const Batch& batch);
  /// Items come in order. `bytes_of` is called for each piece that is held Nowhere.
  void store(const Item& item, const Holding* holdings,
             const std::function<std::string_view(std::size_t piece)>& bytes_of);

 private:
  /// An item's folder, open, and its names there.
  struct Slot {
    int folder = -1;
    std::string name, part_name;
    std::filesystem::path path;  ///< For messages.
  };

  Slot locate(const Item& item);
  bool holds(const os::Descriptor& file, const Item& item, std::size_t piece);
  void store_link(const Item& item, const Slot& slot);
  /// Opens the part file if need be, and gives it the first `matched` bytes of the old file.
  void start_part(const Slot& slot, std::uint64_t matched);
  void copy_from_old(const Slot& slot, std::uint64_t offset, std::uint64_t end);
  void finish_file(const Item& item, const Slot& slot);

  std::filesystem::path path_;
  bool is_folder_;
  Place source_;
  os::Descriptor top_;
  os::Descriptor folder_;              ///< The last that was opened,
  std::filesystem::path folder_path_;  ///< and its path below the top.
  os::Descriptor old_, part_;          ///< Of the file that is being stored.
  std::vector<char> scratch_;
};

}  // namespace meshccl::copy
