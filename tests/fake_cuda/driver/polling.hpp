// How a kernel's loop waits for a word in memory without taking a core.
#pragma once

namespace fake_cuda {

/// Says that a kernel has read `value` at `at`. If it has done nothing else since it last read the
/// same, this yields, and after a few times sleeps until the word changes. It needs no lock.
void note_poll(const unsigned long long* at, unsigned long long value);
void note_progress();

}  // namespace fake_cuda
