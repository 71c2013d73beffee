#include "lib/runtime/device_memory.hpp"

#include <dlfcn.h>

#include <meshccl/error.hpp>
#include <string>
#include <string_view>

#if __has_include(<link.h>)
#include <link.h>
#endif

namespace meshccl::runtime {
namespace {

// From cuda.h.
constexpr int kAttributeMemoryType = 2;
constexpr int kAttributeIsManaged = 8;
constexpr unsigned kMemoryTypeDevice = 2;

// dlopen would search the disk each time that the answer is no.
bool is_cuda_loaded() {
#if __has_include(<link.h>)
  const auto is_cuda = [](dl_phdr_info* object, std::size_t, void*) {
    return int{std::string_view(object->dlpi_name).find("libcuda.so") != std::string_view::npos};
  };
  return ::dl_iterate_phdr(is_cuda, nullptr) != 0;
#else
  return false;
#endif
}

}  // namespace

void DeviceMemory::check(const engine::Arguments& arguments) {
  GetAttribute get_attribute = get_attribute_;
  if (get_attribute == nullptr) {
    // The handle is kept, so that the function stays loaded.
    void* cuda = is_cuda_loaded() ? ::dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD) : nullptr;
    if (cuda != nullptr) {
      get_attribute = reinterpret_cast<GetAttribute>(::dlsym(cuda, "cuPointerGetAttribute"));
    }
    if (get_attribute == nullptr) {
      active_ = false;
      return;
    }
    get_attribute_ = get_attribute;
  }
  const auto refuse_if_device = [&](const char* role, const void* data, std::size_t bytes) {
    const auto pointer = reinterpret_cast<std::uintptr_t>(data);
    unsigned type = 0, managed = 0;
    if (bytes == 0 || get_attribute(&type, kAttributeMemoryType, pointer) != 0 ||
        type != kMemoryTypeDevice ||
        (get_attribute(&managed, kAttributeIsManaged, pointer) == 0 && managed != 0)) {
      return;
    }
    throw Error(ErrorCode::InvalidArgument,
                std::string("the ") + role +
                    " is in GPU memory, and this call takes host memory; put it on a CUDA stream "
                    "(CudaCommunicator, or meshcclGroupEndOnStream)");
  };
  refuse_if_device("input", arguments.input, arguments.input_bytes);
  refuse_if_device("output", arguments.output, arguments.output_bytes);
}

}  // namespace meshccl::runtime
