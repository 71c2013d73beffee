#include "lib/transport/verbs/api.hpp"

#include <array>
#include <cstdio>

#include "lib/os/platform.hpp"

namespace meshccl::transport {
namespace {

/// sysctlbyname is part of macOS, and so is found through its verbs library.
bool is_macos_at_least(const LoadedLibrary& library, std::pair<int, int> wanted) {
  int (*ask)(const char*, void*, std::size_t*, void*, std::size_t) = nullptr;
  library.find(ask, "sysctlbyname");
  std::array<char, 32> text{};
  std::size_t bytes = text.size() - 1;
  if (!ask || ask("kern.osproductversion", text.data(), &bytes, nullptr, 0) != 0) return false;
  std::pair<int, int> version{};
  std::sscanf(text.data(), "%d.%d", &version.first, &version.second);
  return version >= wanted;
}

}  // namespace

VerbsApi::VerbsApi() {
  const LoadedLibrary library(os::verbs_library_name(),
                              "on Linux, install it with `apt install libibverbs1 "
                              "ibverbs-providers`; on a Mac, it comes with macOS 26.2");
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
  library.need(query_qp, "ibv_query_qp");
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
  read_event = find_event_reader(library);
  thunderbolt_sends_long = is_macos_at_least(library, {26, 3});
  protect_from_fork(library);
}

}  // namespace meshccl::transport
