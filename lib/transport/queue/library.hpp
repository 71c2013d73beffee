// A shared library that is loaded only when it is needed.
#pragma once

#include <dlfcn.h>

#include <meshccl/error.hpp>
#include <string>

namespace meshccl::transport {

/// It is never unloaded: both RDMA libraries leave threads and exit handlers behind.
class LoadedLibrary {
 public:
  /// Throws if `file` is missing, with `remedy` in the message.
  LoadedLibrary(const char* file, const char* remedy)
      : file_(file), handle_(::dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
    if (handle_ != nullptr) return;
    const char* cause = ::dlerror();
    throw Error(ErrorCode::System, "cannot load " + file_ + " (" +
                                       (cause ? cause : "no reason given") + "); " + remedy);
  }

  /// Leaves `function` null if the library lacks it.
  template <class Function>
  void find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(::dlsym(handle_, name));
  }

  template <class Function>
  void need(Function*& function, const char* name) const {
    find(function, name);
    if (!function)
      throw Error(ErrorCode::System, file_ + " lacks " + name + "; install a newer one");
  }

 private:
  std::string file_;
  void* handle_;
};

}  // namespace meshccl::transport
