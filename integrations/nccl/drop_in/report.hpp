// The log, and the way from an exception to one of NCCL's results.
#pragma once

#include <meshccl/join.hpp>

#include "integrations/nccl/drop_in/abi.h"

namespace meshccl::drop_in {

/// Writes a line to stderr, as far as NCCL_DEBUG asks. Errors and warnings are always written,
/// since many callers never ask for them. Any thread may call.
void say(LogLevel level, const std::string& line);
/// Whether NCCL_DEBUG is set to any level, all of which show the version.
bool shows_version();

ncclResult_t result_of(const std::exception& error);
/// Logs the error, and keeps it for ncclGetLastError.
ncclResult_t report(const char* function, const std::exception& error) noexcept;
void keep_last_error(const std::string& message);
std::string last_error();

/// Runs the body of an entry point. It returns a result, or nothing for success.
template <class Body>
ncclResult_t guard(const char* function, Body body) noexcept {
  try {
    if constexpr (std::is_void_v<decltype(body())>) {
      body();
      return ncclSuccess;
    } else {
      return body();
    }
  } catch (const std::exception& error) {
    return report(function, error);
  }
}

/// What a caller's pointer points to; throws if it is null.
template <class T>
T& required(T* pointer, const char* name) {
  if (pointer != nullptr) return *pointer;
  throw Error(ErrorCode::InvalidArgument, std::string("the pointer to ") + name + " is null");
}

}  // namespace meshccl::drop_in
