// Keys, nonces and digests, from libsodium.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace meshccl::control {

using Secret = std::array<std::uint8_t, 32>;

Secret random_secret();
/// A keyed BLAKE2b hash: a derived key, or a proof of knowing `key`.
Secret derive_secret(const Secret& key, std::string_view message);
/// Takes the same time wherever they differ.
bool same_secret(const Secret& a, const Secret& b);
/// Eight bytes of derive_secret.
std::uint64_t short_digest(std::string_view message, const Secret& key = {});

}  // namespace meshccl::control
