#include "lib/cuda/messages.hpp"

#include <fmt/format.h>

#include <cstring>

namespace meshccl::cuda {

static_assert(std::has_unique_object_representations_v<Envelope> && sizeof(Envelope) <= kHeadroom);

Call seal(const Step& send, std::byte* data) {
  const Envelope envelope = send.envelope();
  std::memcpy(data - sizeof envelope, &envelope, sizeof envelope);
  const std::size_t bytes = send.is_whole(1) ? send.arguments.input_bytes : 0;
  return Call::send({data - sizeof envelope, sizeof envelope + bytes, DataType::Uint8},
                    send.arguments.peer, send.arguments.tag);
}

Call first_receive(const Step& receive, int source, std::byte* data) {
  return Call::receive_at_most(
      {data - sizeof(Envelope), sizeof(Envelope) + kSlotBytes, DataType::Uint8}, source,
      receive.arguments.tag);
}

std::size_t unseal(const Step& receive, int source, int rank, const std::byte* data) {
  Envelope sent;
  std::memcpy(&sent, data - sizeof sent, sizeof sent);
  const engine::Arguments& taken = receive.arguments;
  if (sent.type != taken.type ||
      (taken.at_most ? sent.count > taken.count : sent.count != taken.count)) {
    throw Error(
        ErrorCode::InvalidUsage,
        fmt::format("ranks disagree: rank {} called {}, but rank {} called {}; make the two "
                    "match",
                    source, sent.describe(), rank, receive.envelope().describe()));
  }
  if (receive.received != nullptr) *receive.received = {source, sent.count};
  return sent.count;
}

}  // namespace meshccl::cuda
