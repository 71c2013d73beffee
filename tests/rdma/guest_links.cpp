// The conformance suite on real verbs. Both ends are on one Soft-RoCE port, which RDMA_INTERFACE
// and RDMA_ADDRESS name. RDMA_MODE is verbs, verbs-uc or fabric.
#include <cstdlib>

#include "tests/rdma/connect.hpp"
#include "tests/support/catch.hpp"

namespace meshccl::testing {

std::vector<LinkMaker> link_makers() {
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    REQUIRE(value != nullptr);
    return std::string(value);
  };
  const std::string mode = variable("RDMA_MODE");
  static const auto transport = mode == "fabric" ? transport::load_fabric("verbs")
                                                 : transport::load_verbs(mode == "verbs-uc");
  // Half-size slots, so that frames travel both whole and in fragments.
  const transport::EndpointRequest end{variable("RDMA_INTERFACE"), variable("RDMA_ADDRESS")};
  const auto make = [=] {
    LinkPair pair = connect_pair(transport, with_links(8, end), end);
    REQUIRE(pair.a->traits().transport == mode);
    return pair;
  };
  return {{.name = mode, .make = make, .slow = true}};
}

}  // namespace meshccl::testing
