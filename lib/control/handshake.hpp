// How both ends of a connection prove that they hold the job's key, without sending it:
//
//   listener  Challenge  its wire version and a nonce
//   caller    Response   its version, a nonce, a claim (who it is), and a proof over all of these
//   listener  Verdict    its own proof over the same, or a refusal
//
// These three messages keep their layout in every wire version, so that a mismatch can be named.
// There is no I/O here.
#pragma once

#include <string>
#include <string_view>

#include "lib/control/secret.hpp"
#include "lib/transport/frame.hpp"

namespace meshccl::control {

enum class HandshakeResult : std::uint8_t { Accepted, NotMeshccl, WrongKey, WrongVersion };

class ListenerHandshake {
 public:
  explicit ListenerHandshake(const Secret& key) : key_(key), nonce_(random_secret()) {}

  std::string challenge() const;
  HandshakeResult check(std::string_view response);
  /// After check(): what to send back, and what an accepted caller claimed.
  const std::string& verdict() const { return verdict_; }
  const std::string& claim() const { return claim_; }
  std::uint32_t peer_version() const { return peer_version_; }

 private:
  Secret key_, nonce_;
  std::string verdict_, claim_;
  std::uint32_t peer_version_ = 0;
};

class CallerHandshake {
 public:
  CallerHandshake(const Secret& key, std::string claim,
                  std::uint32_t version = transport::kWireVersion)
      : key_(key), claim_(std::move(claim)), version_(version) {}

  /// Empty if the challenge is not meshccl's.
  std::string respond(std::string_view challenge);
  HandshakeResult check(std::string_view verdict) const;
  std::uint32_t peer_version() const { return peer_version_; }

 private:
  Secret key_, expected_proof_{};
  std::string claim_;
  std::uint32_t version_, peer_version_ = 0;
};

}  // namespace meshccl::control
