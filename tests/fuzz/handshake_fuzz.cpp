// Everything that joining reads from the network. The first byte picks the reader.
#include <cstdlib>

#include "lib/control/handshake.hpp"
#include "lib/control/stream.hpp"
#include "lib/discovery/census.hpp"
#include "lib/discovery/diagnose.hpp"
#include "lib/discovery/probe.hpp"

namespace meshccl {
namespace {

constexpr control::Secret kFuzzKey = {1, 2, 3};

void insist(bool condition) {
  if (!condition) std::abort();
}

// A real exchange, with the input laid over one of its three messages.
void tamper_with_handshake(std::string_view damage, int which) {
  const auto damaged = [&](std::string message, int index) {
    for (std::size_t i = 0; index == which && i < std::min(damage.size(), message.size()); ++i) {
      message[i] = static_cast<char>(message[i] ^ damage[i]);
    }
    return message;
  };
  control::ListenerHandshake listener(kFuzzKey);
  control::CallerHandshake caller(kFuzzKey, "claim");
  const std::string response = caller.respond(damaged(listener.challenge(), 0));
  const bool admitted = listener.check(damaged(response, 1)) == control::HandshakeResult::Accepted;
  insist(!admitted || listener.claim() == "claim");
  const bool trusted =
      caller.check(damaged(listener.verdict(), 2)) == control::HandshakeResult::Accepted;
  insist(admitted || !trusted);
}

void play_stranger(std::string_view bytes) {
  insist(control::ListenerHandshake(kFuzzKey).check(bytes) != control::HandshakeResult::Accepted);
  control::CallerHandshake caller(kFuzzKey, "claim");
  caller.respond(bytes);
  insist(caller.check(bytes) != control::HandshakeResult::Accepted);
  insist(!discovery::unseal_probe(bytes, kFuzzKey));
}

void read_as_stream(std::string_view bytes) {
  std::array<os::Descriptor, 2> ends = os::socket_pair();
  insist(::send(ends[0].get(), bytes.data(), bytes.size(), 0) >= 0);
  ends[0].reset();
  control::MessageStream stream(std::move(ends[1]));
  while (const auto message = stream.receive()) {
    insist(message->size() <= control::MessageStream::kSmallMessageBytes);
  }
}

template <class T>
void read_and_write(std::string_view bytes) {
  const std::string again = control::encode(control::decode<T>(bytes));
  insist(control::encode(control::decode<T>(again)) == again);
}

// Two hosts' cards, with the first port of each on one cable.
void read_as_cards(std::string_view bytes) {
  std::vector<discovery::RankCard> ranks(2);
  std::vector<discovery::HostCard> hosts(2);
  control::Decoder decoder(bytes);
  decoder(hosts[0], hosts[1], ranks[0], ranks[1]);
  discovery::Survey survey = discovery::seat_ranks(ranks);
  discovery::add_host_cards(survey, hosts);
  const discovery::Host &first = survey.hosts.front(), &last = survey.hosts.back();
  if (!first.ports.empty() && !last.ports.empty())
    discovery::join_segments(survey, {{first.ports[0], last.ports[0]}});
  discovery::diagnose(survey, discovery::assemble_wiring(survey, control::TransportKind::Auto),
                      control::TransportKind::Auto);
  discovery::check_agreement(ranks);
}

void read_as_probe(std::string_view bytes) {
  const auto probe = discovery::unseal_probe(
      control::encode(std::string(bytes), control::short_digest(bytes, kFuzzKey)), kFuzzKey);
  insist(!probe || discovery::unseal_probe(discovery::seal_probe(*probe, kFuzzKey), kFuzzKey));
}

void read_input(int reader, std::string_view bytes) {
  if (reader < 3) return tamper_with_handshake(bytes, reader);
  if (reader == 3) return play_stranger(bytes);
  if (reader == 4) return read_as_stream(bytes.substr(0, 8192));
  if (reader == 5) return read_and_write<control::Arrival>(bytes);
  if (reader == 6) return read_and_write<control::LinkClaim>(bytes);
  if (reader == 7) return read_as_probe(bytes);
  if (reader == 8) throw control::error_in(control::decode<control::Note>(bytes));
  read_as_cards(bytes);
}

}  // namespace
}  // namespace meshccl

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  if (size == 0) return 0;
  try {
    meshccl::read_input(data[0] % 12, {reinterpret_cast<const char*>(data) + 1, size - 1});
  } catch (const meshccl::Error&) {
    return 0;  // A refusal is the right answer to most inputs.
  }
  return 0;
}
