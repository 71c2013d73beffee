// The callers' registrations with one device, as the data path looks them up.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace meshccl::transport {

/// How one device, and the peers that write through it, name a registered byte.
struct MemoryKeys {
  std::uintptr_t local = 0;  ///< An lkey or a libfabric descriptor.
  std::uint64_t remote_key = 0;
  std::uint64_t remote_address = 0;
};

class RegionTable {
 public:
  /// A higher id is newer.
  void add(std::uint64_t id, const std::byte* data, std::size_t bytes, MemoryKeys keys);
  void remove(std::uint64_t id);
  /// The keys of `data` in the newest region that holds the whole range. An older one may be of
  /// memory that was freed, whose pages are no longer these.
  std::optional<MemoryKeys> find(const std::byte* data, std::size_t bytes) const;

 private:
  struct Region {
    std::uintptr_t begin, end;
    std::uint64_t id;
    MemoryKeys keys;
    std::ptrdiff_t outer = -1;  ///< The nearest earlier region that ends later.
  };

  std::ptrdiff_t last_beginning_by(std::uintptr_t address) const;
  void link_outer_regions();

  std::vector<Region> regions_;  ///< In order of their beginnings.
};

}  // namespace meshccl::transport
