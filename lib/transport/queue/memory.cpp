#include "lib/transport/queue/memory.hpp"

#include <fmt/format.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <meshccl/error.hpp>
#include <utility>

namespace meshccl::transport {
namespace {

std::shared_ptr<void> map_link_pages(std::size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) {
    throw Error(ErrorCode::System,
                fmt::format("no memory for a link's {} bytes of buffers", bytes));
  }
  return {pages, [bytes](void* start) { ::munmap(start, bytes); }};
}

}  // namespace

void MemoryDomain::publish(RegionTable table) {
  std::shared_ptr<const RegionTable> other = std::make_shared<RegionTable>(std::move(table));
  const std::lock_guard lock(table_mutex_);
  table_.swap(other);
  latest_.store(table_.get(), std::memory_order_release);
}

void MemoryDomain::add(std::uint64_t id, std::byte* data, std::size_t bytes) {
  PinnedRegion region = pin(data, bytes, true);
  const std::lock_guard lock(mutex_);
  RegionTable table = *table_;
  table.add(id, region.data, region.bytes, region.keys);
  regions_.emplace(id, std::move(region));
  publish(std::move(table));
}

void MemoryDomain::remove(std::uint64_t id) {
  decltype(regions_)::node_type region;  // Dropped after the lock.
  const std::lock_guard lock(mutex_);
  RegionTable table = *table_;
  table.remove(id);
  publish(std::move(table));
  region = regions_.extract(id);
}

MemoryRegistry::Domains MemoryRegistry::live_domains() const {
  Domains live;
  for (const auto& weak : domains_) {
    if (auto domain = weak.lock()) live.push_back(std::move(domain));
  }
  return live;
}

std::shared_ptr<void> MemoryRegistry::add(void* data, std::size_t bytes) {
  if (bytes == 0) return nullptr;
  auto* const start = static_cast<std::byte*>(data);
  const std::uint64_t id = ++last_id_;
  std::shared_ptr<void> handle(data, [self = shared_from_this(), id](void*) { self->remove(id); });
  // A domain may be attached meanwhile.
  for (Domains done;;) {
    std::unique_lock lock(mutex_);
    const Domains live = live_domains();
    const auto next = std::find_if(live.begin(), live.end(), [&](const auto& domain) {
      return std::find(done.begin(), done.end(), domain) == done.end();
    });
    if (next == live.end()) {
      ranges_[id] = {start, bytes};
      return handle;
    }
    lock.unlock();
    done.emplace_back(*next)->add(id, start, bytes);
  }
}

void MemoryRegistry::remove(std::uint64_t id) {
  std::unique_lock lock(mutex_);
  ranges_.erase(id);
  const Domains live = live_domains();
  lock.unlock();
  for (const auto& domain : live) domain->remove(id);
}

void MemoryRegistry::attach(const std::shared_ptr<MemoryDomain>& domain) {
  const std::lock_guard lock(mutex_);
  std::erase_if(domains_, [](const auto& weak) { return weak.expired(); });
  for (const auto& weak : domains_) {
    if (weak.lock() == domain) return;
  }
  try {
    for (const auto& [id, range] : ranges_) domain->add(id, range.first, range.second);
  } catch (const Error&) {
    for (const auto& entry : ranges_) domain->remove(entry.first);
    throw;
  }
  domains_.push_back(domain);
}

LinkBuffer::LinkBuffer(std::shared_ptr<MemoryDomain> domain, std::size_t bytes)
    : domain_(std::move(domain)) {
  // Apple's regions must be page-aligned, and fork protection hides whole pages from a child.
  const auto page = static_cast<std::size_t>(::sysconf(_SC_PAGESIZE));
  bytes = (bytes + page - 1) / page * page;
  pages_ = map_link_pages(bytes);
  // Apple's driver is reported to misplace receives in a region that crosses a multiple of 4 GiB.
  // Such pages are kept meanwhile, so that the system cannot offer them again.
  const auto crosses = [&] {
    const auto start = static_cast<std::uint64_t>(reinterpret_cast<std::uintptr_t>(pages_.get()));
    return start >> 32 != (start + bytes - 1) >> 32;
  };
  std::vector<std::shared_ptr<void>> unfit;
  while (crosses()) unfit.push_back(std::exchange(pages_, map_link_pages(bytes)));
  region_ = domain_->pin(static_cast<std::byte*>(pages_.get()), bytes, false);
}

void throw_pin_error(const std::string& device, std::size_t bytes, int error) {
  std::string message = fmt::format("cannot register {} KiB of memory with {}: {}",
                                    (bytes + 1023) / 1024, device, std::strerror(error));
  rlimit limit{};
  if (error == EFAULT) {
    message += "; the range must be mapped, writable host memory";
  } else if (error == ENOMEM || error == EPERM || error == EAGAIN) {
    const bool limited =
        ::getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur != RLIM_INFINITY;
    message += limited ? fmt::format(
                             "; the memlock limit is {} KiB. Raise it with `ulimit -l unlimited` "
                             "(Docker: --ulimit memlock=-1; systemd: LimitMEMLOCK=infinity)",
                             limit.rlim_cur / 1024)
                       : "; the host or the device has no room for more, so register less";
  }
  throw Error(ErrorCode::System, message);
}

}  // namespace meshccl::transport
