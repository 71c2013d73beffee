#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

namespace meshccl::os {

/// The bytes of this thread's copies of more than 2 KiB, by which the copy budget is checked.
inline thread_local std::uint64_t copied_bytes = 0;

/// memcpy for payloads. On AMD's Zen 3, glibc's `rep movsb` is 13 times slower when the target lies
/// 1 to 31 bytes further into its page than the source: just how a large block from malloc lies to
/// a page-aligned buffer. Those copies go in pieces too short for that instruction.
inline void copy_payload(void* to, const void* from, std::size_t bytes) {
  constexpr std::size_t kPiece = 2048, kPage = 4096;
  auto* target = static_cast<std::byte*>(to);
  const auto* source = static_cast<const std::byte*>(from);
  if (bytes > kPiece) copied_bytes += bytes;
  // memmove, because GCC turns a memcpy of known or bounded size into that instruction itself.
  if (bytes > kPiece &&
      (reinterpret_cast<std::uintptr_t>(to) - reinterpret_cast<std::uintptr_t>(from) - 1) % kPage <
          31) {
    for (; bytes > kPiece; bytes -= kPiece, target += kPiece, source += kPiece) {
      std::memmove(target, source, kPiece);
    }
  }
  if (bytes != 0) std::memmove(target, source, bytes);
}

}  // namespace meshccl::os
