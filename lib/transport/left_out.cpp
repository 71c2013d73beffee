// The transports whose headers the build did not find.
#include <meshccl/error.hpp>

#include "lib/transport/rdma.hpp"

// The names are qualified, so that a definition which differs from rdma.hpp does not compile.
namespace meshccl {

#ifdef MESHCCL_WITHOUT_VERBS
std::shared_ptr<transport::RdmaTransport> transport::load_verbs(bool /*force_send_only*/,
                                                                PacketMarks /*marks*/) {
  throw Error(ErrorCode::System,
              "this meshccl was built without verbs; install libibverbs-dev, or on a Mac the SDK "
              "of macOS 26.2 or later, and build it again");
}
#endif

#ifdef MESHCCL_WITHOUT_FABRIC
std::shared_ptr<transport::RdmaTransport> transport::load_fabric(const std::string& /*provider*/) {
  throw Error(ErrorCode::System,
              "this meshccl was built without libfabric; install its headers, and build it again");
}
#endif

}  // namespace meshccl
