#include "lib/discovery/probe.hpp"

#include "lib/control/codec.hpp"

namespace meshccl::discovery {

template <class Codec>
void fields(Codec& codec, TrainSample& value) {
  codec(value.sequence, value.ordinal, value.arrived_ns);
}
template <class Codec>
void fields(Codec& codec, Probe& value) {
  codec(value.kind, value.from, value.asker, value.number, value.sequence, value.sampled,
        value.clock_ns, value.samples);
}

std::string seal_probe(const Probe& probe, const control::Secret& key) {
  const std::string body = control::encode(probe);
  return control::encode(body, control::short_digest(body, key));
}

std::optional<Probe> unseal_probe(std::string_view bytes, const control::Secret& key) {
  try {
    std::string body;
    std::uint64_t proof = 0;
    control::Decoder decoder(bytes);
    decoder(body, proof);
    if (proof == control::short_digest(body, key)) return control::decode<Probe>(body);
  } catch (const Error&) {
    return {};
  }
  return {};
}

}  // namespace meshccl::discovery
