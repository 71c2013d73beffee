// What rank 0 tells the others about its files. A tree of any size goes as a series of batches, so
// that memory does not grow with it.
#pragma once

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>
#include <vector>

namespace meshccl::copy {

/// A file is compared, sent and checked in pieces of this size; its last may be shorter.
inline constexpr std::size_t kPieceBytes = 1 << 20;
inline constexpr std::size_t kBatchBytes = 32 << 20;
inline constexpr std::size_t kBatchItems = 1024;

using Digest = std::array<std::uint8_t, 16>;

inline Digest digest_of(std::string_view bytes) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(bytes.data(), bytes.size()));
  Digest digest;
  std::memcpy(digest.data(), canonical.digest, digest.size());
  return digest;
}

/// A file that is not yet whole has a name of this form, in the folder where it belongs.
inline constexpr std::string_view kPartPrefix = ".meshccl-part-";

/// A folder, a link, or consecutive pieces of a file. A long file has an item in several batches.
struct Item {
  enum class Kind : std::uint8_t { Folder, Link, File };
  Kind kind = Kind::File;
  std::string path;          ///< Below the source; empty if the source is this one file.
  std::string target = {};   ///< Of a link.
  bool behind_link = false;  ///< The source has a link here, and this is the file that it names.
  bool dangles = false;      ///< This is a link, and it names nothing.
  std::uint32_t mode = 0;
  std::int64_t modified_s = 0, modified_ns = 0;
  std::uint64_t size = 0;    ///< Of the whole file.
  std::uint64_t offset = 0;  ///< Of the first of these pieces.
  std::vector<Digest> pieces = {};

  std::uint64_t offset_of(std::size_t piece) const {
    return std::min(size, offset + piece * kPieceBytes);
  }
  std::size_t length_of(std::size_t piece) const { return offset_of(piece + 1) - offset_of(piece); }
  bool is_last() const { return offset_of(pieces.size()) == size; }
};

/// An empty one ends the copy.
using Batch = std::vector<Item>;

/// The whole source.
struct Totals {
  bool is_folder = false;
  std::uint64_t files = 0, bytes = 0;
  std::uint32_t mode = 0;  ///< Of the top folder.
};

/// Equal on two ranks if their paths name the same place, as on one host.
struct Place {
  std::uint64_t machine = 0, device = 0, folder = 0;
  std::uint64_t name = 0;  ///< A hash of a single file's name in that folder.

  bool operator==(const Place&) const = default;
};

template <class Codec>
void fields(Codec& codec, Item& value) {
  codec(value.kind, value.path, value.target, value.behind_link, value.dangles, value.mode,
        value.modified_s, value.modified_ns, value.size, value.offset, value.pieces);
}
template <class Codec>
void fields(Codec& codec, Totals& value) {
  codec(value.is_folder, value.files, value.bytes, value.mode);
}

}  // namespace meshccl::copy
