#include "lib/engine/scratch.hpp"

#include "algorithms/program.hpp"

namespace meshccl::engine {
namespace {

constexpr std::size_t kSpareScratches = 2;

}  // namespace

Scratch ScratchPool::take(std::size_t bytes) {
  Scratch scratch;
  if (!spares_.empty()) {
    scratch = std::move(spares_.back());
    spares_.pop_back();
  }
  // One size serves nearly every call, and pages that no call touches cost nothing.
  scratch.reserve(std::max(bytes, kUsualScratchBytes));
  if (registering_ && !scratch.registration) {
    try {
      scratch.registration = connector_.register_memory(scratch.data.get(), scratch.bytes);
    } catch (const Error& error) {
      registering_ = false;
      log_(LogLevel::Warn, std::string("partial sums will be copied, since their scratch memory "
                                       "cannot be registered: ") +
                               error.what());
    }
  }
  ++in_use_;
  return scratch;
}

void ScratchPool::give_back(Scratch scratch) {
  if (!scratch.data) return;
  --in_use_;
  if (spares_.size() < kSpareScratches) spares_.push_back(std::move(scratch));
}

}  // namespace meshccl::engine
