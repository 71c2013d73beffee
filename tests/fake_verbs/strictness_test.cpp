// The fake is worth having only if it objects, so each kind of rule is broken once here.
#include <cstdlib>
#include <cstring>

#include "tests/fake_verbs/fake_verbs.hpp"
#include "tests/support/catch.hpp"
#include "tests/transport/traffic.hpp"

namespace meshccl::testing {
namespace {

/// One UC queue pair, two requests deep, connected to itself.
struct Looped {
  explicit Looped(const char* profile, int completions = 4,
                  unsigned gid_type = IBV_GID_TYPE_ROCE_V2) {
    ::setenv("FAKE_VERBS_PROFILE", profile, 1);
    ibv_fork_init();
    ibv_device** devices = ibv_get_device_list(nullptr);
    context = ibv_open_device(devices[0]);
    ibv_free_device_list(devices);
    pd = ibv_alloc_pd(context);
    region = ibv_reg_mr(pd, memory, kBytes, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE);
    cq = ibv_create_cq(context, completions, nullptr, nullptr, 0);
    ibv_qp_init_attr wanted{
        .send_cq = cq, .recv_cq = cq, .cap = {2, 2, 1, 1, 0}, .qp_type = IBV_QPT_UC};
    qp = ibv_create_qp(pd, &wanted);

    ibv_qp_attr path{.qp_state = IBV_QPS_INIT, .path_mtu = IBV_MTU_1024, .dest_qp_num = qp->qp_num};
    path.ah_attr = {.grh = {.hop_limit = 1}, .is_global = 1, .port_num = 1};
    path.port_num = 1;
    // Of the entries for one address, v1 is the first and v2 the last.
    for (int index = 0; index < 32; ++index) {
      ibv_gid gid{};
      ibv_query_gid(context, 1, index, &gid);
      if (gid.raw[12] != 127) continue;
      path.ah_attr.grh.dgid = gid;
      path.ah_attr.grh.sgid_index = index;
      if (gid_type == IBV_GID_TYPE_ROCE_V1) break;
    }
    ibv_modify_qp(qp, &path, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    path.qp_state = IBV_QPS_RTR;
    if (ibv_modify_qp(
            qp, &path,
            IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) != 0) {
      return;
    }
    path.qp_state = IBV_QPS_RTS;
    ibv_modify_qp(qp, &path, IBV_QP_STATE | IBV_QP_SQ_PSN);
  }
  Looped(const Looped&) = delete;
  ~Looped() {
    ibv_destroy_qp(qp);
    ibv_destroy_cq(cq);
    ibv_dereg_mr(region);
    ibv_dealloc_pd(pd);
    ibv_close_device(context);
    std::free(memory);
  }

  void send(std::uint32_t bytes, ibv_wr_opcode opcode = IBV_WR_SEND, std::size_t offset = 0) const {
    ibv_sge range{reinterpret_cast<std::uintptr_t>(memory + offset), bytes, region->lkey};
    ibv_send_wr request{
        .sg_list = &range, .num_sge = 1, .opcode = opcode, .send_flags = IBV_SEND_SIGNALED};
    ibv_send_wr* refused = nullptr;
    ibv_post_send(qp, &request, &refused);
  }

  void receive(std::uint32_t bytes) const {
    ibv_sge range{reinterpret_cast<std::uintptr_t>(memory + kBytes / 2), bytes, region->lkey};
    ibv_recv_wr request{.sg_list = &range, .num_sge = 1}, *refused = nullptr;
    ibv_post_recv(qp, &request, &refused);
  }

  void poll(int count) const {
    ibv_wc completion{};
    eventually([&] { return (count -= ibv_poll_cq(cq, 1, &completion)) == 0; });
  }

  static constexpr std::size_t kBytes = 64 << 10;
  char* memory = static_cast<char*>(std::memset(std::aligned_alloc(kBytes, kBytes), 0, kBytes));
  ibv_context* context;
  ibv_pd* pd;
  ibv_mr* region;
  ibv_cq* cq;
  ibv_qp* qp;
};

std::string objections(void (*body)()) {
  std::string text;
  for (const std::string& rule : fake_verbs::broken_rules(body)) text += rule + "\n";
  return text;
}

}  // namespace

TEST_CASE("the fake accepts a correct exchange", "[fake]") {
  CHECK(objections([] {
          const Looped loop("apple");
          loop.receive(4096);
          loop.send(100);
          loop.poll(2);
        }).empty());
}

TEST_CASE("the fake objects to what real cards punish", "[fake]") {
  const std::vector<std::pair<const char*, void (*)()>> cases = {
      {"would overrun", [] { Looped("connectx7", 3); }},
      {"RoCE v1", [] { Looped("connectx7", 4, IBV_GID_TYPE_ROCE_V1); }},
      {"does not cover", [] { Looped("connectx7").send(8, IBV_WR_SEND, Looped::kBytes - 4); }},
      {"device lacks", [] { Looped("apple").send(8, IBV_WR_RDMA_WRITE); }},
      {"over 4 KiB before macOS 26.3",
       [] {
         ::setenv("FAKE_VERBS_MACOS", "26.2.1", 1);
         Looped("apple").send(4097);
         ::unsetenv("FAKE_VERBS_MACOS");
       }},
      {"freeing a protection domain hangs",
       [] {
         const Looped loop("apple");
         ibv_pd* spare = ibv_alloc_pd(loop.context);
         fake_verbs::raise_event(IBV_EVENT_PORT_ERR);
         ibv_dealloc_pd(spare);
         fake_verbs::raise_event(IBV_EVENT_PORT_ACTIVE);
         ibv_dealloc_pd(spare);
       }},
      {"receive queue overflowed", [] { Looped("apple").receive(3 * 4096); }},
      {"send queue overflowed",
       [] {
         const Looped loop("connectx7");
         for (int count = 0; count < 2; ++count) loop.receive(8);
         for (int count = 0; count < 3; ++count) loop.send(8);
       }},
      {"reused before",
       [] {
         const Looped loop("connectx7");
         loop.receive(8);
         loop.send(8);
         loop.memory[0] = 1;
         loop.poll(2);
       }},
      {"different numbers of 4 KiB frames",
       [] {
         const Looped loop("apple");
         loop.receive(8192);
         loop.send(100);
         loop.poll(1);
         loop.send(8192);  // Its arrival shows that the first has been seen.
         loop.poll(2);
       }},
  };
  for (const auto& entry : cases) CHECK_THAT(objections(entry.second), has_text(entry.first));
}

}  // namespace meshccl::testing
