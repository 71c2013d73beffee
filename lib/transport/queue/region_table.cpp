#include "lib/transport/queue/region_table.hpp"

#include <algorithm>

namespace meshccl::transport {

std::ptrdiff_t RegionTable::last_beginning_by(std::uintptr_t address) const {
  const auto has_begun = [&](const Region& region) { return region.begin <= address; };
  return std::partition_point(regions_.begin(), regions_.end(), has_begun) - regions_.begin() - 1;
}

void RegionTable::add(std::uint64_t id, const std::byte* data, std::size_t bytes, MemoryKeys keys) {
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  regions_.insert(regions_.begin() + (last_beginning_by(begin) + 1),
                  {begin, begin + bytes, id, keys});
  link_outer_regions();
}

void RegionTable::remove(std::uint64_t id) {
  std::erase_if(regions_, [&](const Region& region) { return region.id == id; });
  link_outer_regions();
}

void RegionTable::link_outer_regions() {
  for (std::ptrdiff_t at = 0; at < std::ssize(regions_); ++at) {
    std::ptrdiff_t outer = at - 1;
    while (outer >= 0 && regions_[outer].end <= regions_[at].end) outer = regions_[outer].outer;
    regions_[at].outer = outer;
  }
}

std::optional<MemoryKeys> RegionTable::find(const std::byte* data, std::size_t bytes) const {
  const auto begin = reinterpret_cast<std::uintptr_t>(data);
  const Region* newest = nullptr;
  for (std::ptrdiff_t at = last_beginning_by(begin); at >= 0;) {
    const Region& region = regions_[at];
    const bool holds = region.end >= begin + bytes;
    if (holds && (newest == nullptr || region.id > newest->id)) newest = &region;
    at = holds ? at - 1 : region.outer;
  }
  if (newest == nullptr) return std::nullopt;
  MemoryKeys keys = newest->keys;
  keys.remote_address += begin - newest->begin;
  return keys;
}

}  // namespace meshccl::transport
