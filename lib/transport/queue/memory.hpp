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

namespace meshccl::transport {

/// How one device, and the peers that write through it, name a registered byte.
struct MemoryKeys {
  std::uintptr_t local = 0;  ///< An lkey or a libfabric descriptor.
  std::uint64_t remote_key = 0;
  std::uint64_t remote_address = 0;
};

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
  /// The keys of `data`, if one of the callers' registrations holds the whole range.
  std::optional<MemoryKeys> find(const std::byte* data, std::size_t bytes) const;

 protected:
  /// A subclass calls this before it closes what the regions belong to.
  void unpin_all() { regions_.clear(); }

 private:
  friend class MemoryRegistry;
  void add(std::uint64_t id, std::byte* data, std::size_t bytes);
  void remove(std::uint64_t id);

  mutable std::mutex mutex_;  ///< The data path takes it, so it is never held while pinning.
  /// By the registration's id, so the newest is last.
  std::map<std::uint64_t, PinnedRegion> regions_;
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
  const MemoryDomain& domain() const { return *domain_; }

 private:
  std::shared_ptr<MemoryDomain> domain_;
  std::shared_ptr<void> pages_;
  PinnedRegion region_;
};

/// Throws the Error for a registration that failed with the errno value `error`.
[[noreturn]] void throw_pin_error(const std::string& device, std::size_t bytes, int error);

}  // namespace meshccl::transport
