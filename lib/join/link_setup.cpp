#include "lib/join/link_setup.hpp"

#include "lib/control/messages.hpp"
#include "lib/transport/shm/shm_link.hpp"

namespace meshccl::join {
namespace {

std::string swap_with_peer(control::MessageStream& stream, const std::string& mine,
                           os::Deadline deadline) {
  stream.send(control::encode(control::Note{control::Note::Kind::Part, 0, {mine}}));
  const std::optional<std::string> message = stream.receive_by(deadline);
  if (!message) {
    throw Error(ErrorCode::Remote, stream.broken() ? stream.failure() : "it stopped answering");
  }
  const auto note = control::decode<control::Note>(*message);
  control::Decoder::require(note.texts.size() == 1);
  if (note.kind == control::Note::Kind::Failure) {
    throw Error(ErrorCode::Remote, "at its end: " + note.texts.front());
  }
  return note.texts.front();
}

}  // namespace

std::unique_ptr<transport::Link> set_up_link(const ConnectorSetup& setup, const LinkPath& path,
                                             control::MessageStream stream) {
  // The peer has just answered, so this is no test of the cable. Pinning memory can be slow.
  const std::chrono::milliseconds limit(10'000 + 250 * setup.ranks);
  if (path.medium == Medium::Shm) {
    return transport::make_shm_link(stream.release(), setup.rank < path.peer, setup.local_ranks,
                                    limit);
  }
  try {
    const std::unique_ptr<transport::Endpoint> endpoint = setup.rdma->open(path.endpoint);
    const std::string offer = swap_with_peer(stream, endpoint->offer(), os::deadline_in(limit));
    std::unique_ptr<transport::Link> link = endpoint->connect(offer, limit / 2);
    swap_with_peer(stream, {}, os::deadline_in(limit));
    return link;
  } catch (const Error& error) {
    stream.send(control::encode(
        control::failure_note(error.code(), std::string(error.what()).substr(0, 1024))));
    throw;
  }
}

}  // namespace meshccl::join
