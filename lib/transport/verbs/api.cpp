#include "lib/transport/verbs/api.hpp"

#include "lib/os/platform.hpp"
#include "lib/transport/queue/library.hpp"

namespace meshccl::transport {
namespace {

/// Without this, a fork() on a kernel before 5.12 leaves the device writing to the child's pages.
void protect_from_fork(const LoadedLibrary& library) {
  decltype(&::ibv_is_fork_initialized) status = nullptr;
  decltype(&::ibv_fork_init) init = nullptr;
  library.find(status, "ibv_is_fork_initialized");
  library.find(init, "ibv_fork_init");
  // It fails if another library in the process has registered memory, and so has already decided.
  if (init && (!status || status() == IBV_FORK_DISABLED)) init();
}

}  // namespace

VerbsApi::VerbsApi() {
  const LoadedLibrary library(os::verbs_library_name(),
                              "install it with `apt install libibverbs1 ibverbs-providers`");
  library.need(get_device_list, "ibv_get_device_list");
  library.need(free_device_list, "ibv_free_device_list");
  library.need(get_device_name, "ibv_get_device_name");
  library.need(open_device, "ibv_open_device");
  library.need(close_device, "ibv_close_device");
  library.need(query_device, "ibv_query_device");
  library.need(query_port, "ibv_query_port");
  library.need(query_gid, "ibv_query_gid");
  library.need(alloc_pd, "ibv_alloc_pd");
  library.need(dealloc_pd, "ibv_dealloc_pd");
  library.need(reg_mr, "ibv_reg_mr");
  library.need(dereg_mr, "ibv_dereg_mr");
  library.need(create_cq, "ibv_create_cq");
  library.need(destroy_cq, "ibv_destroy_cq");
  library.need(create_qp, "ibv_create_qp");
  library.need(modify_qp, "ibv_modify_qp");
  library.need(destroy_qp, "ibv_destroy_qp");

  library.find(query_gid_table, "_ibv_query_gid_table");
  library.find(reg_mr_iova2, "ibv_reg_mr_iova2");
  library.find(wc_status_str, "ibv_wc_status_str");
  library.find(create_comp_channel, "ibv_create_comp_channel");
  if (create_comp_channel) {
    library.need(destroy_comp_channel, "ibv_destroy_comp_channel");
    library.need(get_cq_event, "ibv_get_cq_event");
    library.need(ack_cq_events, "ibv_ack_cq_events");
  }
  library.find(get_async_event, "ibv_get_async_event");
  if (get_async_event) library.need(ack_async_event, "ibv_ack_async_event");
  protect_from_fork(library);
}

}  // namespace meshccl::transport
