// A libibverbs that is stricter than any card. It has the real library's SONAME, so a program that
// links it, or finds it through LD_LIBRARY_PATH, gets it from dlopen. A broken rule aborts.
//
// Each chosen network interface is a device, and a queue pair is a TCP port on it. So ranks may be
// threads or processes, and cables in the lab slow its traffic down and cut it.
//
//   FAKE_VERBS_PROFILE     connectx7 (the default), e810, apple or infiniband
//   FAKE_VERBS_INTERFACES  a pattern for fnmatch(3); by default "lo"
//   FAKE_VERBS_REPORT      a file to which each process appends its counters, as a line of JSON
//   FAKE_VERBS_MEMLOCK     if set, RLIMIT_MEMLOCK binds even root
//   FAKE_VERBS_LOSSLESS    the traffic class, or InfiniBand service level, that all paths must have
//   FAKE_VERBS_DENIED      if set, no device can be opened, as without permission
//   FAKE_VERBS_SYSFS       a folder that stands for each device's own in sysfs
//   FAKE_VERBS_VIRTUAL     if set, InfiniBand ports need a GRH, as virtual functions do
//   FAKE_VERBS_MACOS       the version of macOS under the apple profile; by default 26.3
//   FAKE_VERBS_DEPTH       the most that an Apple queue is granted, in frames; by default 1023
//   FAKE_VERBS_LOSE, FAKE_VERBS_DAMAGE   N: this happens to every Nth UC message
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <string>
#include <vector>

#pragma GCC visibility push(default)
namespace fake_verbs {

/// Of this process, since it started.
struct Counters {
  std::uint64_t sends = 0, inline_sends = 0, signalled = 0, writes = 0;
  std::uint64_t bytes_sent = 0, bytes_written = 0;
  std::uint64_t registrations = 0, pinned_bytes = 0;  ///< The second is of now.
  std::uint64_t sabotaged = 0, polls = 0, events_acknowledged = 0, down_ports_seen = 0;
  std::uint64_t connected_pairs_destroyed = 0;
};
Counters counters();

/// Runs `body`, and returns the rules that it broke instead of aborting.
std::vector<std::string> broken_rules(void (*body)());

/// Gives every GID another index, as a link flap may.
void move_gids();
/// Raises an event on every open device but Apple's, which have none. After IBV_EVENT_PORT_ERR
/// all ports are down, until IBV_EVENT_PORT_ACTIVE.
void raise_event(ibv_event_type event);

enum class Sabotage : std::uint8_t { None, Lose, Damage };
/// Applies to the UC message that follows `skip` others.
void sabotage(Sabotage what, std::uint64_t skip);
/// Whether Apple's devices offer completion channels, which is not known. By default they do not.
void offer_channels(bool offered);
/// While this is set, destroying a queue pair that was connected waits, as Soft-RoCE does for its
/// packets.
void hold_destroys(bool held);
/// While this is set, no queue pair can be reset, as on a device that is being removed.
void fail_resets(bool failing);

}  // namespace fake_verbs
#pragma GCC visibility pop
