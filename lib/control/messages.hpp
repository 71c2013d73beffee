// What ranks and the root say to each other after the handshake.
#pragma once

#include <string>
#include <vector>

#include "lib/control/codec.hpp"
#include "lib/control/secret.hpp"
#include "lib/os/address.hpp"
#include "topology/topology.hpp"

namespace meshccl::control {

inline constexpr int kAnyRank = -1;
inline constexpr std::size_t kMaxPartBytes = 256 << 10;
inline constexpr std::size_t kMaxRoundBytes = 65 << 20;  ///< A part from each of 256 ranks.

/// A rank's claim in its handshake with the root.
struct Arrival {
  int rank = kAnyRank;
  int size = 0;
  std::uint32_t wait_ms = 0;  ///< How much longer it waits for the others; 0 for ever.
  std::string host;
  bool hosts_root = false;
};

/// Each rank sends a Part and gets back a Round of them all. The root answers an Arrival with a
/// Welcome once all are there, and a Last from everyone by hanging up. Before the Welcome, it
/// may send any number of Waiting, each a line for the log.
struct Note {
  enum class Kind : std::uint8_t { Welcome, Part, Last, Round, Failure, Waiting };
  Kind kind = Kind::Failure;
  int number = 0;  ///< A Welcome's rank, or a Failure's ErrorCode.
  std::vector<std::string> texts = {};
};

/// A rank's claim on one connection of a link.
struct LinkClaim {
  std::uint32_t link = 0;
  int rank = 0;
  std::uint64_t attempt = 0;  ///< The same on both lanes.
  std::uint8_t lane = 0;
  std::uint64_t epoch = 0;  ///< The link's latest connection that the caller knows of.
  std::uint8_t medium = 0;  ///< The ends may differ on it for a moment, after a port has changed.
};

/// The lower rank's answer once it has every connection of an attempt.
struct LinkRuling {
  bool accepted = false;
  std::uint64_t epoch = 0;
};

template <class Codec>
void fields(Codec& codec, Arrival& value) {
  codec(value.rank, value.size, value.wait_ms, value.host, value.hosts_root);
}
template <class Codec>
void fields(Codec& codec, Note& value) {
  codec(value.kind, value.number, value.texts);
}
template <class Codec>
void fields(Codec& codec, LinkClaim& value) {
  codec(value.link, value.rank, value.attempt, value.lane, value.epoch, value.medium);
}
template <class Codec>
void fields(Codec& codec, LinkRuling& value) {
  codec(value.accepted, value.epoch);
}
template <class Codec>
void fields(Codec& codec, os::IpAddress& value) {
  codec(value.version);
  Decoder::require(value.version == 0 || value.version == 4 || value.version == 6);
  codec.raw(value.bytes.data(), value.size());
}
template <class Codec>
void fields(Codec& codec, os::Subnet& value) {
  codec(value.address, value.prefix, value.peer);
}
template <class Codec>
void fields(Codec& codec, Bus& value) {
  codec(value.name, value.speed, value.parent);
}

inline Note failure_note(ErrorCode code, const std::string& text) {
  return {Note::Kind::Failure, static_cast<int>(code), {text}};
}

inline Error error_in(const Note& note) {
  Decoder::require(note.texts.size() == 1);
  const bool known = (note.number >= static_cast<int>(ErrorCode::System) &&
                      note.number <= static_cast<int>(ErrorCode::Remote)) ||
                     note.number == static_cast<int>(ErrorCode::Timeout);
  return {known ? static_cast<ErrorCode>(note.number) : ErrorCode::Remote, note.texts.front()};
}

}  // namespace meshccl::control
