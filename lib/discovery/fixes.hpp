// The commands that diagnoses offer. Each can be pasted into a shell, whatever a device is called.
#pragma once

#include <fmt/format.h>

#include "lib/control/secret.hpp"
#include "lib/discovery/survey.hpp"
#include "lib/os/shell.hpp"

namespace meshccl::discovery {

/// All that follows the colon is for the shell, so any remark is a comment.
inline std::string fix_on(const Host& host, const std::string& command,
                          const std::string& remark = {}) {
  return fmt::format("on {}: {}{}{}", host.name, command, remark.empty() ? "" : "  # ", remark);
}

/// Opens the firewall to one address only, since the device may face the internet.
inline std::string allow_command(const std::string& device, const os::IpAddress& peer) {
  return fmt::format("sudo ufw allow in{} from {}",
                     device.empty() ? "" : " on " + os::shell_word(device), peer.text());
}

/// Adds a link-local IPv6 address, which needs no knowledge of the far end's subnet.
inline std::string link_local_command(const Survey& survey, PortId id) {
  const std::string& device = survey.ports[id].name;
  return fmt::format("sudo sysctl -w {} && sudo ip address add fe80::c:{:x}/64 dev {}",
                     os::shell_word("net/ipv6/conf/" + device + "/disable_ipv6=0"),
                     control::short_digest(survey.label(id)) % 0x10000, os::shell_word(device));
}

/// Intel's E810 does either RoCE or iWARP, and has no RDMA device while both are off.
inline std::string enable_roce_command(const std::string& device) {
  const std::string set =
      fmt::format("sudo devlink dev param set \"pci/$(basename \"$(readlink {})\")\" name",
                  os::shell_word("/sys/class/net/" + device + "/device"));
  return fmt::format(
      "{0} enable_iwarp value false cmode runtime; {0} enable_roce value true cmode runtime", set);
}

}  // namespace meshccl::discovery
