#include "tools/copy/destination.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <cerrno>

#include "lib/control/codec.hpp"
#include "tools/copy/files.hpp"

namespace meshccl::copy {
namespace {

// Opening a FIFO that somebody left there must not block.
constexpr int kOpenFlags = O_CLOEXEC | O_NONBLOCK | O_NOCTTY;

// Zero if there is nothing of that name.
mode_t type_of(int folder, const std::string& name) {
  struct stat status {};
  return ::fstatat(folder, name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0
             ? status.st_mode & S_IFMT
             : 0;
}

struct stat status_of(const os::Descriptor& file) {
  struct stat status {};
  if (file) ::fstat(file.get(), &status);
  return status;
}

// No descriptor unless it is a file that can be read.
os::Descriptor open_to_compare(int folder, const std::string& name, bool follows_link) {
  os::Descriptor file(
      ::openat(folder, name.c_str(), O_RDONLY | kOpenFlags | (follows_link ? 0 : O_NOFOLLOW)));
  if (!S_ISREG(status_of(file).st_mode)) file.reset();
  return file;
}

[[noreturn]] void refuse_obstacle(const std::filesystem::path& path, mode_t type,
                                  const char* wanted) {
  const char* found = type == S_IFDIR   ? "a folder"
                      : type == S_IFLNK ? "a link"
                      : type == S_IFREG ? "a file"
                                        : "a special file";
  refuse_file("write", path,
              fmt::format("it is {}, and the source has {} there; move it away, since nothing is "
                          "deleted",
                          found, wanted));
}

}  // namespace

Destination::Destination(std::filesystem::path path, const Totals& source)
    : path_(std::move(path)), is_folder_(source.is_folder), scratch_(kPieceBytes) {
  std::error_code error;
  if (!is_folder_ && (!path_.has_filename() || std::filesystem::is_directory(path_, error))) {
    refuse_file("write", path_,
                "it names a folder, and the source is one file; DEST is the copy itself, so end it "
                "with the file's name");
  }
  const std::filesystem::path top = is_folder_ ? path_ : folder_of(path_);
  if (std::filesystem::create_directories(top, error) && is_folder_) {
    ::chmod(top.c_str(), source.mode | S_IRWXU);
  }
  if (error) refuse_file("make the folder", top, error.message());
  top_.reset(::open(top.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!top_) refuse_file("open", top);
}

Place Destination::place() const { return place_of(path_, is_folder_); }

Destination::Slot Destination::locate(const Item& item) {
  const std::filesystem::path below = is_folder_ ? item.path : path_.filename().string();
  control::Decoder::require(below.is_relative() && below.has_filename() &&
                            std::count(below.begin(), below.end(), "..") == 0);
  Slot slot{top_.get(), below.filename(), std::string(kPartPrefix),
            is_folder_ ? path_ / below : path_};
  // The name itself may be as long as a name can be.
  for (const std::uint8_t byte : digest_of(slot.name))
    slot.part_name += fmt::format("{:02x}", byte);
  if (!below.has_parent_path()) return slot;
  if (below.parent_path() != folder_path_) {
    folder_path_ = below.parent_path();
    for (const std::filesystem::path& name : folder_path_) {
      const int next =
          ::openat(slot.folder, name.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
      if (next < 0) refuse_file("open", path_ / folder_path_);
      folder_.reset(slot.folder = next);
    }
  }
  slot.folder = folder_.get();
  return slot;
}

bool Destination::holds(const os::Descriptor& file, const Item& item, std::size_t piece) {
  const std::size_t length = item.length_of(piece);
  return file && read_exactly(file.get(), {scratch_.data(), length}, item.offset_of(piece)) &&
         digest_of({scratch_.data(), length}) == item.pieces[piece];
}

std::vector<Holding> Destination::survey(const Batch& batch) {
  std::vector<Holding> holdings;
  for (const Item& item : batch) {
    const Slot slot = locate(item);
    const mode_t type = type_of(slot.folder, slot.name);
    if (item.kind == Item::Kind::Folder) {
      if (type != 0 && type != S_IFDIR) refuse_obstacle(slot.path, type, "a folder");
      if (type == 0) {
        if (::mkdirat(slot.folder, slot.name.c_str(), S_IRWXU) != 0) {
          refuse_file("make the folder", slot.path);
        }
        // Apart from mkdir, which would apply the umask.
        ::fchmodat(slot.folder, slot.name.c_str(), item.mode | S_IRWXU, 0);
      } else if (place_of(slot.path, true) == source_) {
        refuse_file("write", slot.path, "it is the source, which lies inside DEST");
      }
      continue;
    }
    if (type != 0 && type != S_IFREG && type != S_IFLNK) {
      refuse_obstacle(slot.path, type, item.kind == Item::Kind::Link ? "a link" : "a file");
    }
    if (item.dangles && type == S_IFREG) refuse_obstacle(slot.path, type, "a link to nothing");
    if (item.pieces.empty()) continue;
    const os::Descriptor old =
        type == 0 ? os::Descriptor() : open_to_compare(slot.folder, slot.name, item.behind_link);
    const os::Descriptor part = open_to_compare(slot.folder, slot.part_name, false);
    for (std::size_t piece = 0; piece < item.pieces.size(); ++piece) {
      holdings.push_back(holds(old, item, piece)    ? Holding::InFile
                         : holds(part, item, piece) ? Holding::InPart
                                                    : Holding::Nowhere);
    }
  }
  return holdings;
}

void Destination::store(const Item& item, const Holding* holdings,
                        const std::function<std::string_view(std::size_t)>& bytes_of) {
  if (item.kind == Item::Kind::Folder) return;
  const Slot slot = locate(item);
  if (item.kind == Item::Kind::Link) return store_link(item, slot);
  if (item.offset == 0) old_ = open_to_compare(slot.folder, slot.name, item.behind_link);
  for (std::size_t piece = 0; piece < item.pieces.size(); ++piece) {
    const std::uint64_t offset = item.offset_of(piece);
    // Nothing is written for as long as the old file matches.
    if (holdings[piece] == Holding::InFile) {
      if (part_) copy_from_old(slot, offset, item.offset_of(piece + 1));
      continue;
    }
    start_part(slot, offset);
    if (holdings[piece] == Holding::InPart) {
      // The survey saw it without the lock.
      if (holds(part_, item, piece)) continue;
      refuse_file("write", slot.path, "another copy has changed it; run the same command again");
    }
    const std::string_view bytes = bytes_of(piece);
    if (digest_of(bytes) != item.pieces[piece]) {
      refuse_file("write", slot.path,
                  "what arrived is not what rank 0 read; run the same command again, and check "
                  "that host's memory and cables if this repeats");
    }
    if (!write_exactly(part_.get(), bytes, offset)) refuse_file("write", slot.path);
  }
  if (item.is_last()) finish_file(item, slot);
}

void Destination::store_link(const Item& item, const Slot& slot) {
  const ssize_t length =
      ::readlinkat(slot.folder, slot.name.c_str(), scratch_.data(), scratch_.size());
  if (length >= 0 && std::string_view(scratch_.data(), length) == item.target) return;
  ::unlinkat(slot.folder, slot.part_name.c_str(), 0);
  if (::symlinkat(item.target.c_str(), slot.folder, slot.part_name.c_str()) != 0 ||
      ::renameat(slot.folder, slot.part_name.c_str(), slot.folder, slot.name.c_str()) != 0) {
    refuse_file("make the link", slot.path);
  }
}

void Destination::start_part(const Slot& slot, std::uint64_t matched) {
  if (part_) return;
  part_.reset(::openat(slot.folder, slot.part_name.c_str(),
                       O_RDWR | O_CREAT | O_NOFOLLOW | kOpenFlags, S_IRUSR | S_IWUSR));
  if (!part_ && errno != ELOOP) refuse_file("write", slot.path);
  if (const struct stat status = status_of(part_);
      !S_ISREG(status.st_mode) || status.st_nlink > 1) {
    refuse_file(
        "write", slot.path,
        fmt::format("{} beside it is a link or a special file; remove that", slot.part_name));
  }
  if (::flock(part_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    refuse_file("write", slot.path,
                "another copy is writing it; wait for that, or give hosts that share a file system "
                "a DEST each");
  }
  copy_from_old(slot, 0, matched);
}

void Destination::copy_from_old(const Slot& slot, std::uint64_t offset, std::uint64_t end) {
  for (; offset < end; offset += kPieceBytes) {
    const std::size_t length = std::min<std::uint64_t>(kPieceBytes, end - offset);
    if (!read_exactly(old_.get(), {scratch_.data(), length}, offset)) {
      refuse_file("read", slot.path, errno == 0 ? "it changed during the copy" : "");
    }
    if (!write_exactly(part_.get(), {scratch_.data(), length}, offset)) {
      refuse_file("write", slot.path);
    }
  }
}

void Destination::finish_file(const Item& item, const Slot& slot) {
  const struct stat old = status_of(old_);
  if (!part_ && old_ && static_cast<std::uint64_t>(old.st_size) == item.size) {
    // A file that has another name, or lies behind a link, may be somebody else's too.
    if ((old.st_mode & 0777U) != item.mode && old.st_nlink == 1 &&
        type_of(slot.folder, slot.name) == S_IFREG) {
      ::fchmod(old_.get(), item.mode);
    }
    ::unlinkat(slot.folder, slot.part_name.c_str(), 0);
    return;
  }
  start_part(slot, item.size);
  if (::ftruncate(part_.get(), static_cast<off_t>(item.size)) != 0) refuse_file("write", slot.path);
  // Some file systems keep no times or modes, which is no reason to stop.
  const timespec times[] = {{0, UTIME_OMIT}, {item.modified_s, item.modified_ns}};
  ::futimens(part_.get(), times);
  // Some report a full disk only on close. The copy keeps the lock, and serves to set the mode
  // last: a part that could not be written could not be resumed.
  const os::Descriptor kept(::dup(part_.get()));
  ::fchmod(kept.get(), item.mode | S_IRUSR | S_IWUSR);
  if (::close(part_.release()) != 0 ||
      ::renameat(slot.folder, slot.part_name.c_str(), slot.folder, slot.name.c_str()) != 0) {
    refuse_file("write", slot.path);
  }
  ::fchmod(kept.get(), item.mode);
}

}  // namespace meshccl::copy
