#include <meshccl/meshccl.hpp>

#include "lib/api/handles.hpp"

namespace meshccl {

Request::Request(Request&& other) noexcept
    : context_(std::move(other.context_)), operation_(std::exchange(other.operation_, nullptr)) {}

Request& Request::operator=(Request&& other) noexcept {
  Request taken(std::move(other));
  std::swap(context_, taken.context_);
  std::swap(operation_, taken.operation_);
  return *this;
}

Request::~Request() {
  if (operation_ != nullptr) context_->release(unwrap(*operation_));
}

void Request::wait() {
  if (operation_ != nullptr) context_->wait(unwrap(*operation_), runtime::kForever);
}

bool Request::wait_for(std::chrono::nanoseconds limit) {
  if (operation_ == nullptr) return true;
  const auto now = runtime::Clock::now();
  return context_->wait(unwrap(*operation_),
                        limit < runtime::kForever - now ? now + limit : runtime::kForever);
}

bool Request::test() { return operation_ == nullptr || context_->wait(unwrap(*operation_), {}); }

std::size_t Request::count() const {
  if (operation_ == nullptr) return 0;
  return context_->with_engine([this](engine::Engine&) { return unwrap(*operation_).received; });
}

}  // namespace meshccl
