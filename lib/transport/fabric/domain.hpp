// libfabric, found at run time, and one of its domains. All other calls are inline in its headers.
#pragma once

#include <rdma/fabric.h>
#include <rdma/fi_domain.h>

#include <atomic>

#include "lib/transport/queue/memory.hpp"

namespace meshccl::transport {

struct FabricCloser {
  template <class Object>
  void operator()(Object* object) const {
    fi_close(&object->fid);
  }
};

template <class Object>
using FabricHandle = std::unique_ptr<Object, FabricCloser>;
using FabricInfo = std::unique_ptr<fi_info, void (*)(fi_info*)>;

struct FabricApi {
  /// Throws if the library is missing. Signal handlers are left as they were.
  FabricApi();

  /// The provider's connected endpoints at a local address (at any, if empty), towards `peer` if
  /// that is not empty. Addresses are sockaddr bytes. Null if there are none.
  FabricInfo search(const std::string& provider, const std::string& local,
                    const std::string& peer = {}) const;
  /// Throws if `result` is one of libfabric's negative error codes.
  void check(std::int64_t result, const char* action) const;

  decltype(&::fi_getinfo) getinfo;
  decltype(&::fi_dupinfo) dupinfo;
  decltype(&::fi_freeinfo) freeinfo;
  decltype(&::fi_fabric) fabric;
  decltype(&::fi_strerror) strerror;
};

/// Thread-safe.
class FabricDomain final : public MemoryDomain {
 public:
  FabricDomain(const FabricApi& api, fi_info& info);
  ~FabricDomain() override { unpin_all(); }

  PinnedRegion pin(std::byte* data, std::size_t bytes, bool peer_writes) override;

  const FabricApi& api() const { return api_; }
  const std::string& name() const { return name_; }
  fid_fabric* fabric() const { return fabric_.get(); }
  fid_domain* domain() const { return domain_.get(); }

 private:
  FabricApi api_;
  std::string name_;
  bool virtual_addresses_;  ///< Otherwise a peer names an offset into the region.
  FabricHandle<fid_fabric> fabric_;
  FabricHandle<fid_domain> domain_;
  std::atomic<std::uint64_t> next_key_ = 1;  ///< For providers that let the caller choose.
};

}  // namespace meshccl::transport
