// Stands in for the verbs header of Apple's SDK when the library is cross-compiled. It declares
// only what meshccl uses, and none of what Apple's lacks: asynchronous events, fork protection and
// IBV_QPF_GRH_REQUIRED. Its layouts are not Apple's, so what is built with it must never be run.
#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>

// clang-format off
extern "C" {

enum ibv_transport_type { IBV_TRANSPORT_IB, IBV_TRANSPORT_IWARP };
enum ibv_port_state { IBV_PORT_DOWN = 1, IBV_PORT_ACTIVE = 4 };
enum ibv_mtu { IBV_MTU_256 = 1, IBV_MTU_1024 = 3, IBV_MTU_4096 = 5 };
enum { IBV_LINK_LAYER_UNSPECIFIED, IBV_LINK_LAYER_INFINIBAND };
enum ibv_gid_type { IBV_GID_TYPE_ROCE_V2 = 2 };
enum ibv_access_flags {
  IBV_ACCESS_LOCAL_WRITE = 1, IBV_ACCESS_REMOTE_WRITE = 2, IBV_ACCESS_REMOTE_READ = 4,
  IBV_ACCESS_RELAXED_ORDERING = 1 << 20
};
enum ibv_qp_type { IBV_QPT_RC = 2, IBV_QPT_UC };
enum ibv_qp_state { IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS, IBV_QPS_ERR = 6 };
enum ibv_qp_attr_mask {
  IBV_QP_STATE = 1, IBV_QP_ACCESS_FLAGS = 1 << 3, IBV_QP_PKEY_INDEX = 1 << 4, IBV_QP_PORT = 1 << 5,
  IBV_QP_AV = 1 << 7, IBV_QP_PATH_MTU = 1 << 8, IBV_QP_TIMEOUT = 1 << 9, IBV_QP_RETRY_CNT = 1 << 10,
  IBV_QP_RNR_RETRY = 1 << 11, IBV_QP_RQ_PSN = 1 << 12, IBV_QP_MAX_QP_RD_ATOMIC = 1 << 13,
  IBV_QP_MIN_RNR_TIMER = 1 << 15, IBV_QP_SQ_PSN = 1 << 16, IBV_QP_MAX_DEST_RD_ATOMIC = 1 << 17,
  IBV_QP_CAP = 1 << 19, IBV_QP_DEST_QPN = 1 << 20
};
enum ibv_wr_opcode { IBV_WR_RDMA_WRITE, IBV_WR_SEND = 2 };
enum ibv_send_flags { IBV_SEND_SIGNALED = 2, IBV_SEND_INLINE = 8 };
enum ibv_wc_status { IBV_WC_SUCCESS, IBV_WC_RETRY_EXC_ERR = 12 };

struct ibv_device { ibv_transport_type transport_type; char ibdev_path[256]; };
struct ibv_context { ibv_device* device; int async_fd; };
struct ibv_device_attr {
  int max_qp, max_qp_wr, max_sge, max_cqe, max_qp_rd_atom, max_qp_init_rd_atom;
  uint8_t phys_port_cnt;
};
struct ibv_port_attr {
  ibv_port_state state;
  ibv_mtu active_mtu;
  int gid_tbl_len;
  uint32_t max_msg_sz;
  uint16_t lid;
  uint8_t active_width, active_speed, link_layer;
};
struct _compat_ibv_port_attr;
union ibv_gid { uint8_t raw[16]; struct { uint64_t subnet_prefix, interface_id; } global; };
struct ibv_gid_entry { ibv_gid gid; uint32_t gid_index, port_num, gid_type, ndev_ifindex; };
struct ibv_pd;
struct ibv_cq;
struct ibv_mr { uint32_t lkey, rkey; };
struct ibv_comp_channel { int fd; };
struct ibv_qp { uint32_t qp_num; };
struct ibv_qp_cap { uint32_t max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data; };
struct ibv_qp_init_attr { ibv_cq *send_cq, *recv_cq; ibv_qp_cap cap; ibv_qp_type qp_type; };
struct ibv_global_route { ibv_gid dgid; uint8_t sgid_index, hop_limit, traffic_class; };
struct ibv_ah_attr { ibv_global_route grh; uint16_t dlid; uint8_t sl, is_global, port_num; };
struct ibv_qp_attr {
  ibv_qp_state qp_state;
  ibv_mtu path_mtu;
  uint32_t rq_psn, sq_psn, dest_qp_num, qp_access_flags;
  ibv_qp_cap cap;
  ibv_ah_attr ah_attr;
  uint8_t max_rd_atomic, max_dest_rd_atomic, min_rnr_timer, port_num, timeout, retry_cnt, rnr_retry;
};
struct ibv_sge { uint64_t addr; uint32_t length, lkey; };
struct ibv_send_wr {
  uint64_t wr_id;
  ibv_sge* sg_list;
  int num_sge;
  ibv_wr_opcode opcode;
  unsigned send_flags;
  union { struct { uint64_t remote_addr; uint32_t rkey; } rdma; } wr;
};
struct ibv_recv_wr { uint64_t wr_id; ibv_sge* sg_list; int num_sge; };
struct ibv_wc { uint64_t wr_id; ibv_wc_status status; uint32_t vendor_err, byte_len; };

ibv_device** ibv_get_device_list(int*);
void ibv_free_device_list(ibv_device**);
const char* ibv_get_device_name(ibv_device*);
ibv_context* ibv_open_device(ibv_device*);
int ibv_close_device(ibv_context*);
int ibv_query_device(ibv_context*, ibv_device_attr*);
int ibv_query_port(ibv_context*, uint8_t, _compat_ibv_port_attr*);
int ibv_query_gid(ibv_context*, uint8_t, int, ibv_gid*);
ssize_t _ibv_query_gid_table(ibv_context*, ibv_gid_entry*, size_t, uint32_t, size_t);
ibv_pd* ibv_alloc_pd(ibv_context*);
int ibv_dealloc_pd(ibv_pd*);
ibv_mr* ibv_reg_mr(ibv_pd*, void*, size_t, int);
ibv_mr* ibv_reg_mr_iova2(ibv_pd*, void*, size_t, uint64_t, unsigned);
int ibv_dereg_mr(ibv_mr*);
ibv_comp_channel* ibv_create_comp_channel(ibv_context*);
int ibv_destroy_comp_channel(ibv_comp_channel*);
ibv_cq* ibv_create_cq(ibv_context*, int, void*, ibv_comp_channel*, int);
int ibv_destroy_cq(ibv_cq*);
int ibv_get_cq_event(ibv_comp_channel*, ibv_cq**, void**);
void ibv_ack_cq_events(ibv_cq*, unsigned);
ibv_qp* ibv_create_qp(ibv_pd*, ibv_qp_init_attr*);
int ibv_modify_qp(ibv_qp*, ibv_qp_attr*, int);
int ibv_query_qp(ibv_qp*, ibv_qp_attr*, int, ibv_qp_init_attr*);
int ibv_destroy_qp(ibv_qp*);
const char* ibv_wc_status_str(ibv_wc_status);

// In the real header these call through a table in the device's context, and so need no symbol.
inline int ibv_post_send(ibv_qp*, ibv_send_wr*, ibv_send_wr**) { __builtin_trap(); }
inline int ibv_post_recv(ibv_qp*, ibv_recv_wr*, ibv_recv_wr**) { __builtin_trap(); }
inline int ibv_poll_cq(ibv_cq*, int, ibv_wc*) { __builtin_trap(); }
inline int ibv_req_notify_cq(ibv_cq*, int) { __builtin_trap(); }
}
// clang-format on
