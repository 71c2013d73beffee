// How a send travels. Its first message is an Envelope, followed by the data if that fits a slot.
// Larger data follows in slices, with the same tag.
#pragma once

#include "lib/cuda/ticket.hpp"

namespace meshccl::cuda {

// In each of these, `data` is staging memory with kHeadroom in front.

/// Writes the envelope, and gives the first message of a send.
Call seal(const Step& send, std::byte* data);
/// Takes a first message, whatever its size. `data` has room for kSlotBytes.
Call first_receive(const Step& receive, int source, std::byte* data);
/// Gives the number of elements sent, and tells the caller. Throws if the two calls do not match.
std::size_t unseal(const Step& receive, int source, int rank, const std::byte* data);

}  // namespace meshccl::cuda
