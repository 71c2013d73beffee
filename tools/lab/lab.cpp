#include "tools/lab/lab.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <fstream>
#include <map>
#include <meshccl/error.hpp>
#include <thread>

#include "tools/lab/batches.hpp"
#include "tools/lab/namespaces.hpp"
#include "topology/file.hpp"

namespace meshccl::lab {
namespace {

constexpr std::size_t kLongestHost = 64;
// Any switch will do for run_batch, since they all live in the lab's own namespace.
int any_switch(const Layout& layout) { return layout.nodes() - 1; }

std::string wiring_path() { return kLabFolder + "/wiring.toml"; }
std::string keeper_path(int host) { return fmt::format("{}/node{}", kLabFolder, host); }

// The lab's first process stands for the switches.
std::string process_of(const Layout& layout, int node) {
  return layout.is_switch(node) ? "/proc/1" : keeper_path(node);
}

void make_symlink(const std::string& path, const std::string& target) {
  if (::symlink(target.c_str(), path.c_str()) != 0) launch::throw_errno("cannot make " + path);
}

void set_ipv6(const char* name, const char* value) {
  const std::string path = fmt::format("/proc/sys/net/ipv6/conf/default/{}", name);
  if (::access(path.c_str(), F_OK) == 0) write_file(path, value);
}

// A new namespace inherits IPv4 settings from the real host, such as Docker's forwarding.
void set_host_defaults(bool forward) {
  write_file("/proc/sys/net/ipv4/ip_forward", forward ? "1" : "0");
  for (const char* scope : {"all", "default"}) {
    const std::string folder = fmt::format("/proc/sys/net/ipv4/conf/{}/", scope);
    write_file(folder + "rp_filter", folder.ends_with("all/") ? "0" : "2");
    for (const char* name : {"arp_ignore", "arp_announce", "arp_filter", "send_redirects"}) {
      write_file(folder + name, "0");
    }
  }
  // No IPv6 address appears by itself, and one that a user adds works at once and stays.
  set_ipv6("addr_gen_mode", "1");
  set_ipv6("accept_dad", "0");
  set_ipv6("keep_addr_on_down", "1");
}

// Otherwise any of a host's ports on a fabric would answer ARP for all of them.
void separate_ports_on_one_fabric(const Layout& layout, int host) {
  const auto fabric_of = [&](Plug plug) { return layout.fabric_of[layout.far(plug).node]; };
  std::map<int, int> ports;
  for (const Plug plug : layout.plugs[host]) ++ports[fabric_of(plug)];
  for (const Plug plug : layout.plugs[host]) {
    if (fabric_of(plug) < 0 || ports[fabric_of(plug)] < 2) continue;
    const std::string folder = "/proc/sys/net/ipv4/conf/" + layout.near(plug).device;
    write_file(folder + "/arp_ignore", "1");
    write_file(folder + "/arp_announce", "2");
  }
}

std::string hosts_file(const Layout& layout, bool routes) {
  std::string text = "127.0.0.1 localhost\n::1 localhost\n";
  for (const int host : layout.hosts) {
    if (!is_plain_name(layout.name_of(host), kLongestHost)) continue;
    text += fmt::format(
        "{} {}\n", routes ? Layout::routed_address(host) : layout.management_port(host).address,
        layout.name_of(host));
  }
  return text;
}

// An ordinary user's PATH often lacks the folders of ip and tc.
void add_sbin_to_path() {
  const char* path = std::getenv("PATH");
  ::setenv("PATH", fmt::format("{}:/usr/sbin:/sbin", path ? path : "/usr/bin:/bin").c_str(), 1);
}

void append_word(std::optional<std::string>& list, const std::string& word) {
  list = list.value_or("").empty() ? word : *list + " " + word;
}

// The classic BPF program "return TC_ACT_SHOT", ahead of the filter that feeds a cap.
std::string drop_filter(const std::string& device) {
  return fmt::format(
      "qdisc replace dev {0} clsact\n"
      "filter replace dev {0} ingress protocol all prio 1 handle 1 bpf da bytecode \"1,6 0 0 2\"\n",
      device);
}

std::string silent_marker(int wire) { return fmt::format("{}/silent{}", kLabFolder, wire); }

}  // namespace

Lab Lab::build(Layout planned, const BuildOptions& options) {
  Lab lab(std::move(planned));
  const Layout& layout = lab.layout_;
  add_sbin_to_path();
  write_file(kLabFolder + "/hosts", hosts_file(layout, options.routes));
  cover_file("/etc/hosts", kLabFolder + "/hosts");
  set_ipv6("disable_ipv6", "1");

  std::vector<pid_t> keepers(layout.nodes());
  for (const int host : layout.hosts) {
    const std::string name = layout.name_of(host);
    keepers[host] = start_keeper(name);
    make_symlink(keeper_path(host), fmt::format("/proc/{}", keepers[host]));
    if (is_plain_name(name, kLongestHost)) {
      make_symlink("/run/netns/" + name, keeper_path(host) + "/ns/net");
    }
    with_network_of(keeper_path(host), [&] { set_host_defaults(options.routes); });
  }
  lab.run_batch("ip", any_switch(layout), wiring_batch(layout, keepers));
  lab.run_batch("bridge", any_switch(layout), forwarding_batch(layout));
  std::string switch_rates;
  for (int node = 0; node < layout.nodes(); ++node) {
    if (layout.is_switch(node)) switch_rates += rate_batch(layout, node, options.limited);
  }
  lab.run_batch("tc", any_switch(layout), switch_rates);
  for (const int host : layout.hosts) lab.configure_host(host, options);
  lab.wait_for_carrier();

  write_file(wiring_path(), format_topology(layout.topology));
  options.limited ? ::setenv("MESHCCL_LAB_WIRING", wiring_path().c_str(), 1)
                  : ::unsetenv("MESHCCL_LAB_WIRING");
  return lab;
}

Lab Lab::current() {
  if (::access(wiring_path().c_str(), R_OK) != 0) {
    throw Error(ErrorCode::InvalidUsage,
                "there is no lab here, or it is not ready; from outside a lab, give the process id "
                "of its `meshccl lab` with --lab");
  }
  add_sbin_to_path();
  return Lab(make_layout(load_topology(wiring_path())));
}

void Lab::configure_host(int host, const BuildOptions& options) const {
  with_network_of(keeper_path(host), [&] { separate_ports_on_one_fabric(layout_, host); });
  run_batch("ip", host,
            address_batch(layout_, host, options.limited) +
                (options.routes ? route_batch(layout_, host) : ""));
  run_batch("tc", host, rate_batch(layout_, host, options.limited));
}

// The kernel reports carrier from a work queue, and until then a port drops what it is given.
void Lab::wait_for_carrier() const {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(20);
  for (const Wire& wire : layout_.wires) {
    for (const Port& port : wire.ends) {
      const std::string path = fmt::format("{}/root/sys/class/net/{}/operstate",
                                           process_of(layout_, port.node), port.device);
      for (std::string state; !(std::ifstream(path) >> state) || state != "up";) {
        if (std::chrono::steady_clock::now() > deadline) {
          throw Error(ErrorCode::System, fmt::format("port {} of {} did not come up", port.device,
                                                     layout_.name_of(port.node)));
        }
        std::this_thread::sleep_for(std::chrono::milliseconds(2));
      }
    }
  }
}

void Lab::run_batch(const char* tool, int node, const std::string& batch) const {
  if (batch.empty()) return;
  const std::string place = layout_.is_switch(node) ? "the switches" : layout_.name_of(node);
  const auto enter = [&] { enter_host(process_of(layout_, node)); };
  try {
    launch::run_tool({fmt::format("{} on {}", tool, place), {tool, "-batch", "-"}, {}, enter},
                     batch);
  } catch (const Error& error) {
    throw Error(error.code(),
                fmt::format("{}\nA lab needs iproute2, and the kernel modules that this loads: "
                            "sudo modprobe -a veth bridge ifb sch_tbf sch_htb sch_ingress cls_u32 "
                            "cls_bpf act_mirred",
                            error.what()));
  }
}

launch::Process Lab::on_host(int host, std::vector<std::string> command) const {
  const auto position = std::find(layout_.hosts.begin(), layout_.hosts.end(), host);
  launch::Environment variables{
      {"MESHCCL_LAB_HOST", layout_.name_of(host)},
      {"MESHCCL_LAB_INDEX", std::to_string(position - layout_.hosts.begin())},
      {"MESHCCL_LAB_PORTS", ""},
      {"MESHCCL_LAB_CABLES", ""}};
  for (const int each : layout_.hosts) {
    append_word(variables["MESHCCL_LAB_HOSTS"], layout_.name_of(each));
  }
  for (const Plug plug : layout_.plugs[host]) {
    const Wire& wire = layout_.wires[plug.wire];
    if (wire.is_management()) continue;
    append_word(variables["MESHCCL_LAB_PORTS"], layout_.near(plug).device);
    append_word(variables["MESHCCL_LAB_CABLES"], std::to_string(wire.cables.front()));
  }
  return {"host " + layout_.name_of(host), std::move(command), std::move(variables),
          [host] { enter_host(keeper_path(host)); }};
}

void Lab::pull(const std::vector<Plug>& plugs, bool silently) const {
  for (const Plug plug : plugs) {
    const Wire& wire = layout_.wires[plug.wire];
    if (silently) {
      for (const Port& port : wire.ends) run_batch("tc", port.node, drop_filter(port.device));
      write_file(silent_marker(plug.wire), "");
    } else {
      // A host whose cable is pulled loses carrier and stays up, which a switch's end allows.
      const Port& port = layout_.is_switch(wire.ends[1].node) ? wire.ends[1] : layout_.near(plug);
      run_batch("ip", port.node, fmt::format("link set dev {} down\n", port.device));
    }
  }
}

void Lab::plug_in(const std::vector<Plug>& plugs) const {
  for (const Plug plug : plugs) {
    const bool was_silent = ::unlink(silent_marker(plug.wire).c_str()) == 0;
    for (const Port& port : layout_.wires[plug.wire].ends) {
      run_batch("ip", port.node, fmt::format("link set dev {} up\n", port.device));
      if (!was_silent) continue;
      run_batch("tc", port.node, fmt::format("filter del dev {} ingress prio 1\n", port.device));
    }
  }
}

void Lab::record_rank(Rank rank, pid_t process) {
  write_file(fmt::format("{}/rank{}", kLabFolder, rank), std::to_string(process));
}

void Lab::signal_rank(const std::string& rank, int signal) {
  pid_t process = 0;
  if (!(std::ifstream(fmt::format("{}/rank{}", kLabFolder, rank)) >> process) || process <= 1) {
    throw Error(ErrorCode::InvalidArgument, fmt::format("this lab started no rank \"{}\"", rank));
  }
  if (::kill(-process, signal) != 0) launch::throw_errno("cannot signal rank " + rank);
}

}  // namespace meshccl::lab
