// The calls of libibverbs, found at run time. Posting and polling are inline in its header.
#pragma once

#include <infiniband/verbs.h>

#include <memory>

#include "lib/transport/verbs/rdma_core.hpp"

namespace meshccl::transport {

struct VerbsApi {
  /// Throws if the library is missing.
  VerbsApi();

  decltype(&::ibv_get_device_list) get_device_list;
  decltype(&::ibv_free_device_list) free_device_list;
  decltype(&::ibv_get_device_name) get_device_name;
  decltype(&::ibv_open_device) open_device;
  decltype(&::ibv_close_device) close_device;
  decltype(&::ibv_query_device) query_device;
  decltype(&::ibv_query_port) query_port;  ///< Fills the start of an ibv_port_attr.
  decltype(&::ibv_query_gid) query_gid;
  decltype(&::ibv_alloc_pd) alloc_pd;
  decltype(&::ibv_dealloc_pd) dealloc_pd;
  decltype(&::ibv_reg_mr) reg_mr;
  decltype(&::ibv_dereg_mr) dereg_mr;
  decltype(&::ibv_create_cq) create_cq;
  decltype(&::ibv_destroy_cq) destroy_cq;
  decltype(&::ibv_create_qp) create_qp;
  decltype(&::ibv_modify_qp) modify_qp;
  decltype(&::ibv_query_qp) query_qp;
  decltype(&::ibv_destroy_qp) destroy_qp;

  // Null where the library is old. Apple's exports them, but they may only fail.
  decltype(&::_ibv_query_gid_table) query_gid_table;
  decltype(&::ibv_reg_mr_iova2) reg_mr_iova2;
  decltype(&::ibv_wc_status_str) wc_status_str;
  decltype(&::ibv_create_comp_channel) create_comp_channel;
  decltype(&::ibv_destroy_comp_channel) destroy_comp_channel = nullptr;
  decltype(&::ibv_get_cq_event) get_cq_event = nullptr;
  decltype(&::ibv_ack_cq_events) ack_cq_events = nullptr;
  EventReader read_event;

  /// Whether Thunderbolt takes a send of more than 4 KiB, as it does from macOS 26.3.
  bool thunderbolt_sends_long = false;
};

/// Owns a verbs object, with the call that destroys it.
template <class Object>
using VerbsHandle = std::unique_ptr<Object, int (*)(Object*)>;

}  // namespace meshccl::transport
