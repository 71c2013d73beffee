#include "tools/copy/source.hpp"

#include <fcntl.h>
#include <fmt/format.h>

#include <cerrno>

#include "tools/copy/files.hpp"
#include "tools/report/report.hpp"

namespace meshccl::copy {
namespace {

namespace fs = std::filesystem;

constexpr const char* kChanged = "it changed during the copy; run the same command again";

bool leads_up(const fs::path& relative) {
  const fs::path normal = relative.lexically_normal();
  return normal.empty() || normal.is_absolute() || *normal.begin() == "..";
}

timespec time_of_change(const struct stat& status) {
#ifdef __APPLE__
  return status.st_mtimespec;
#else
  return status.st_mtim;
#endif
}

void remark(const fs::path& path, const char* text) {
  fmt::print(stderr, "meshccl copy: {} {}\n", report::one_line(path.string()), text);
}

}  // namespace

Source::Source(fs::path path) : given_(std::move(path)) {
  std::error_code error;
  root_ = fs::canonical(given_, error);
  if (error) refuse_file("read", given_, error.message());
  is_folder_ = fs::is_directory(root_);
  if (!is_folder_ && !fs::is_regular_file(root_)) {
    refuse_file("copy", given_, "it is neither a file nor a folder");
  }
}

Place Source::place() const { return place_of(given_, is_folder_); }

Totals Source::count() const {
  if (!is_folder_) return {false, 1, fs::file_size(root_)};
  Totals totals{
      .is_folder = true,
      .mode = static_cast<std::uint32_t>(fs::status(root_).permissions() & fs::perms::all)};
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root_)) {
    const std::optional<Item> item = describe(entry.path());
    if (!item) {
      remark(entry.path(), "is no whole file, folder or link, and is left out");
    } else if (item->kind == Item::Kind::File) {
      ++totals.files;
      totals.bytes += item->size;
    } else if (item->kind == Item::Kind::Folder) {
      if (::access(entry.path().c_str(), R_OK | X_OK) != 0) refuse_file("read", entry.path());
    } else if (leads_up(fs::path(item->path).parent_path() / item->target)) {
      remark(entry.path(), "leads out of the source, and not to a file; only the link is copied");
    }
  }
  return totals;
}

std::optional<Item> Source::describe(const fs::path& path) const {
  Item item{.path = is_folder_ ? path.lexically_relative(root_).string() : "",
            .behind_link = !is_folder_};
  if (path.filename().string().starts_with(kPartPrefix)) return std::nullopt;
  struct stat status {};
  if (::lstat(path.c_str(), &status) != 0) refuse_file("read", path);
  if (S_ISLNK(status.st_mode)) {
    if (std::optional<Item> link = describe_link(path, item)) return link;
    if (::stat(path.c_str(), &status) != 0) refuse_file("read", path);
    item.behind_link = true;
  }
  item.mode = status.st_mode & 0777U;
  if (S_ISDIR(status.st_mode)) {
    item.kind = Item::Kind::Folder;
    return item;
  }
  if (!S_ISREG(status.st_mode)) return std::nullopt;
  item.size = status.st_size;
  item.modified_s = time_of_change(status).tv_sec;
  item.modified_ns = time_of_change(status).tv_nsec;
  return item;
}

// A link to a file outside the source would lead nowhere on another host, so that file is copied in
// its place, and this returns nothing. All the links of a Hugging Face snapshot are such.
std::optional<Item> Source::describe_link(const fs::path& path, Item item) const {
  item.kind = Item::Kind::Link;
  item.target = fs::read_symlink(path);
  std::error_code error;
  const fs::path real = fs::canonical(path, error);
  item.dangles = static_cast<bool>(error);
  if (item.dangles || !leads_up(fs::path(item.path).parent_path() / item.target)) return item;
  if (!leads_up(real.lexically_relative(root_))) {
    item.target = real.lexically_relative(path.parent_path());
    return item;
  }
  return fs::is_regular_file(real) ? std::nullopt : std::optional(item);
}

bool Source::open_next() {
  for (current_.reset(); !current_; current_ = describe(path_)) {
    const bool is_first = !std::exchange(walk_started_, true);
    if (!is_folder_) {
      if (!is_first) return false;
      path_ = root_;
      continue;
    }
    if (is_first) walk_ = fs::recursive_directory_iterator(root_);
    if (!is_first && walk_ != end(walk_)) ++walk_;
    if (walk_ == end(walk_)) return false;
    path_ = walk_->path();
  }
  if (current_->kind == Item::Kind::Folder &&
      std::count(destinations_.begin(), destinations_.end(), place_of(path_, true)) > 0) {
    refuse_file("copy", path_, "it is a destination, and lies inside the source");
  }
  if (current_->kind != Item::Kind::File) return true;
  file_.reset(::open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file_) refuse_file("read", path_);
  return true;
}

void Source::check_unchanged(const Item& item) const {
  struct stat status {};
  if (::fstat(file_.get(), &status) != 0) refuse_file("read", path_);
  if (static_cast<std::uint64_t>(status.st_size) != item.size ||
      time_of_change(status).tv_sec != item.modified_s ||
      time_of_change(status).tv_nsec != item.modified_ns) {
    refuse_file("copy", path_, kChanged);
  }
}

Batch Source::read_batch(char* data, std::size_t room) {
  Batch batch;
  std::size_t used = 0;
  const auto has_room = [&] { return used + kPieceBytes <= room; };
  while (batch.size() < kBatchItems && has_room() && (current_ || open_next())) {
    Item& item = batch.emplace_back(current_.value());
    while (!item.is_last() && has_room()) {
      const std::size_t piece = item.pieces.size();
      const std::span<char> bytes(data + used, item.length_of(piece));
      if (!read_exactly(file_.get(), bytes, item.offset_of(piece))) {
        refuse_file("read", path_, errno == 0 ? kChanged : "");
      }
      item.pieces.push_back(digest_of({bytes.data(), bytes.size()}));
      used += bytes.size();
    }
    if (item.kind == Item::Kind::File) check_unchanged(item);
    current_->offset = item.offset_of(item.pieces.size());
    if (item.is_last()) current_.reset();
  }
  return batch;
}

}  // namespace meshccl::copy
