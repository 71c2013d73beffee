#include "lib/control/handshake.hpp"

#include "lib/control/codec.hpp"

namespace meshccl::control {
namespace {

constexpr std::string_view kHandshakeMagic = "meshccl";

// A Challenge is a Greeting with no claim or proof.
struct Greeting {
  std::string magic = std::string(kHandshakeMagic);
  std::uint32_t version = 0;
  Secret nonce{};
  std::string claim = {};
  Secret proof{};
};

template <class Codec>
void fields(Codec& codec, Greeting& value) {
  codec(value.magic, value.version, value.nonce, value.claim, value.proof);
}

bool read_greeting(std::string_view bytes, Greeting& greeting) {
  try {
    greeting = decode<Greeting>(bytes);
  } catch (const Error&) {
    return false;
  }
  return greeting.magic == kHandshakeMagic;
}

// The role keeps one end's proof from being played back as the other's.
Secret proof_by(const std::string& role, const Secret& key, const Greeting& challenge,
                const Greeting& response) {
  return derive_secret(key, encode(role, challenge.version, challenge.nonce, response.version,
                                   response.nonce, response.claim));
}

}  // namespace

std::string ListenerHandshake::challenge() const {
  return encode(Greeting{.version = transport::kWireVersion, .nonce = nonce_});
}

HandshakeResult ListenerHandshake::check(std::string_view response) {
  const Greeting mine{.version = transport::kWireVersion, .nonce = nonce_};
  Greeting theirs;
  verdict_ = encode(Secret{});
  if (!read_greeting(response, theirs)) return HandshakeResult::NotMeshccl;
  if (!same_secret(theirs.proof, proof_by("caller", key_, mine, theirs))) {
    return HandshakeResult::WrongKey;
  }
  verdict_ = encode(proof_by("listener", key_, mine, theirs));
  peer_version_ = theirs.version;
  if (peer_version_ != transport::kWireVersion) return HandshakeResult::WrongVersion;
  claim_ = theirs.claim;
  return HandshakeResult::Accepted;
}

std::string CallerHandshake::respond(std::string_view challenge) {
  Greeting theirs;
  if (!read_greeting(challenge, theirs)) return {};
  peer_version_ = theirs.version;
  Greeting mine{.version = version_, .nonce = random_secret(), .claim = claim_};
  mine.proof = proof_by("caller", key_, theirs, mine);
  expected_proof_ = proof_by("listener", key_, theirs, mine);
  return encode(mine);
}

HandshakeResult CallerHandshake::check(std::string_view verdict) const {
  if (verdict.size() != sizeof(Secret) || expected_proof_ == Secret{}) {
    return HandshakeResult::NotMeshccl;
  }
  if (!same_secret(decode<Secret>(verdict), expected_proof_)) return HandshakeResult::WrongKey;
  return peer_version_ == version_ ? HandshakeResult::Accepted : HandshakeResult::WrongVersion;
}

}  // namespace meshccl::control
