#include "lib/control/secret.hpp"

#include <sodium.h>

#include <cstring>
#include <meshccl/error.hpp>

namespace meshccl::control {
namespace {

void start_sodium() {
  static const bool started = ::sodium_init() >= 0;
  if (!started) throw Error(ErrorCode::System, "libsodium cannot start: no source of randomness");
}

}  // namespace

Secret random_secret() {
  start_sodium();
  Secret secret;
  ::randombytes_buf(secret.data(), secret.size());
  return secret;
}

Secret derive_secret(const Secret& key, std::string_view message) {
  start_sodium();
  Secret result;
  ::crypto_generichash(result.data(), result.size(),
                       reinterpret_cast<const unsigned char*>(message.data()), message.size(),
                       key.data(), key.size());
  return result;
}

bool same_secret(const Secret& a, const Secret& b) {
  return ::sodium_memcmp(a.data(), b.data(), a.size()) == 0;
}

std::uint64_t short_digest(std::string_view message, const Secret& key) {
  std::uint64_t digest = 0;
  std::memcpy(&digest, derive_secret(key, message).data(), sizeof digest);
  return digest;
}

}  // namespace meshccl::control
