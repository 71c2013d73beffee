// Memory that a device may read and write: a link's own buffers, and what callers register.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "lib/transport/queue/region_table.hpp"

namespace meshccl::transport {

struct PinnedRegion {
  std::byte* data = nullptr;
  std::size_t bytes = 0;
  MemoryKeys keys;
  std::shared_ptr<void> handle;  ///< Dropping it deregisters. Must not outlive the domain.
};

/// A protection domain. Thread-safe.
class MemoryDomain {
 public:
  virtual ~MemoryDomain() = default;
  /// Throws an Error that names the cause and the remedy.
  virtual PinnedRegion pin(std::byte* data, std::size_t bytes, bool peer_writes) = 0;
  /// Brings a reader's pointer to the table of the callers' registrations up to date. A table never
  /// changes, and this only compares two pointers unless there is a newer one.
  void refresh(std::shared_ptr<const RegionTable>& table) const {
    if (table.get() == latest_.load(std::memory_order_acquire)) return;
    const std::lock_guard lock(table_mutex_);
    table = table_;
  }

 protected:
  /// A subclass calls this before it closes what the regions belong to.
  void unpin_all() { regions_.clear(); }

 private:
  friend class MemoryRegistry;
  void add(std::uint64_t id, std::byte* data, std::size_t bytes);
  void remove(std::uint64_t id);

  void publish(RegionTable table);

  std::mutex mutex_;  ///< It orders the changes, and is not held while pinning.
  std::map<std::uint64_t, PinnedRegion> regions_;  ///< By the registration's id.
  mutable std::mutex table_mutex_;  ///< It is held only to copy or replace the pointer.
  std::shared_ptr<const RegionTable> table_ = std::make_shared<RegionTable>();
  std::atomic<const RegionTable*> latest_ = table_.get();
};

/// Keeps every registered range pinned in every domain in use, whichever came first. Thread-safe.
class MemoryRegistry : public std::enable_shared_from_this<MemoryRegistry> {
 public:
  /// Registers until the handle is dropped. Null for an empty range.
  std::shared_ptr<void> add(void* data, std::size_t bytes);
  /// Does nothing for a domain that is attached already.
  void attach(const std::shared_ptr<MemoryDomain>& domain);

 private:
  using Domains = std::vector<std::shared_ptr<MemoryDomain>>;
  void remove(std::uint64_t id);
  Domains live_domains() const;

  /// The engine takes it for its scratch, so a caller's pinning, which can take seconds, does not.
  std::mutex mutex_;
  std::atomic<std::uint64_t> last_id_ = 0;
  std::map<std::uint64_t, std::pair<std::byte*, std::size_t>> ranges_;
  std::vector<std::weak_ptr<MemoryDomain>> domains_;
};

/// Whole pages for one link's messages, pinned in its domain.
class LinkBuffer {
 public:
  LinkBuffer(std::shared_ptr<MemoryDomain> domain, std::size_t bytes);
  std::byte* data() const { return region_.data; }
  std::uintptr_t key() const { return region_.keys.local; }
  /// The keys of `data`, if one of the callers' registrations holds the whole range.
  std::optional<MemoryKeys> find_registered(const std::byte* data, std::size_t bytes) const {
    domain_->refresh(registered_);
    return registered_->find(data, bytes);
  }

 private:
  std::shared_ptr<MemoryDomain> domain_;
  std::shared_ptr<void> pages_;
  PinnedRegion region_;
  mutable std::shared_ptr<const RegionTable> registered_;
};

/// Throws the Error for a registration that failed with the errno value `error`.
[[noreturn]] void throw_pin_error(const std::string& device, std::size_t bytes, int error);

}  // namespace meshccl::transport
