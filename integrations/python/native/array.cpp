#include "array.hpp"

#include <cstring>
#include <meshccl/error.hpp>
#include <string>

namespace meshccl::python {
namespace {

using Code = nb::dlpack::dtype_code;

[[noreturn]] void refuse_array(const std::string& message) {
  throw Error(ErrorCode::InvalidArgument, message);
}

std::string describe(nb::handle object) {
  std::string text = nb::inst_name(object).c_str();
  if (nb::hasattr(object, "dtype")) {
    text += std::string(" of dtype ") + nb::str(nb::handle(object.attr("dtype"))).c_str();
  }
  return text;
}

nb::ndarray<nb::ro> import_array(nb::handle object, bool writable) {
  // Conversion is off throughout: it would make a copy, and the result would be lost with it.
  if (nb::ndarray<> array; writable && nb::try_cast(object, array, false)) {
    return nb::ndarray<nb::ro>(array);
  }
  nb::ndarray<nb::ro> array;
  if (!nb::try_cast(object, array, false)) {
    refuse_array("cannot use this " + describe(object) +
                 ": pass numbers in native byte order, in an object with DLPack or the buffer "
                 "protocol (detach() a tensor that requires gradients)");
  }
  if (writable)
    refuse_array("this " + describe(object) + " is read-only, so it cannot take a result");
  return array;
}

void require_reachable(const nb::ndarray<nb::ro>& array, nb::handle object, bool on_stream) {
  const int device = array.device_type();
  const bool on_gpu =
      device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
  if (on_gpu && on_stream) return;
  if (device == nb::device::cpu::value || device == nb::device::cuda_host::value ||
      device == nb::device::rocm_host::value) {
    return;
  }
  const std::string name = nb::hasattr(object, "device")
                               ? nb::str(nb::handle(object.attr("device"))).c_str()
                               : "of DLPack type " + std::to_string(device);
  refuse_array("this " + describe(object) + " is on device " + name +
               (on_gpu ? ": make the call through on_stream()" : ": copy it to host memory"));
}

DataType element_type(nb::dlpack::dtype dtype, nb::handle object) {
  struct Row {
    Code code;
    int bits;
    DataType type;
  };
  static constexpr Row kRows[] = {
      {Code::Float, 32, DataType::Float32},
      {Code::Float, 64, DataType::Float64},
      {Code::Float, 16, DataType::Float16},
      {Code::Bfloat, 16, DataType::Bfloat16},
      {Code::Int, 8, DataType::Int8},
      {Code::Int, 16, DataType::Int16},
      {Code::Int, 32, DataType::Int32},
      {Code::Int, 64, DataType::Int64},
      {Code::UInt, 8, DataType::Uint8},
      {Code::UInt, 16, DataType::Uint16},
      {Code::UInt, 32, DataType::Uint32},
      {Code::UInt, 64, DataType::Uint64},
      {Code::Bool, 8, DataType::Bool},
      {Code::Complex, 32, DataType::Float16},
      {Code::Complex, 64, DataType::Float32},
      {Code::Complex, 128, DataType::Float64},
      {Code::Float8_E4M3FN, 8, DataType::Float8e4m3},
      {Code::Float8_E5M2, 8, DataType::Float8e5m2},
  };
  for (const Row& row : kRows) {
    if (static_cast<Code>(dtype.code) == row.code && dtype.bits == row.bits && dtype.lanes == 1) {
      return row.type;
    }
  }
  refuse_array("this " + describe(object) + " has an unsupported dtype; convert it first");
}

bool is_c_contiguous(const nb::ndarray<nb::ro>& array) {
  std::int64_t expected = 1;
  for (std::size_t axis = array.ndim(); axis-- > 0;) {
    if (array.shape(axis) != 1 && array.stride(axis) != expected) return false;
    expected *= static_cast<std::int64_t>(array.shape(axis));
  }
  return true;
}

}  // namespace

Array::Array(nb::handle object, bool writable, std::optional<DataType> type, bool on_stream)
    : array_(import_array(object, writable)),
      type_(type ? *type : element_type(array_.dtype(), object)),
      is_complex_(!type && static_cast<Code>(array_.dtype().code) == Code::Complex) {
  require_reachable(array_, object, on_stream);
  if (array_.nbytes() % size_of(type_) != 0) {
    refuse_array(std::to_string(array_.nbytes()) + " bytes do not divide into elements of " +
                 std::to_string(size_of(type_)));
  }
  if (array_.size() == 0 || is_c_contiguous(array_)) return;
  if (on_stream) refuse_array("an array on a CUDA stream must be C-contiguous; copy it first");
  // An output is packed too, because a call may leave part of it alone.
  packed_.resize(array_.nbytes());
  copy(Direction::Pack);
}

std::uintptr_t Array::address() const {
  return reinterpret_cast<std::uintptr_t>(is_strided() ? packed_.data() : array_.data());
}

void Array::write_back() {
  if (is_strided()) copy(Direction::Unpack);
}

void Array::copy(Direction direction) {
  const nb::gil_scoped_release unlocked;
  std::byte* packed = packed_.data();
  copy(direction, 0, static_cast<std::byte*>(const_cast<void*>(array_.data())), packed);
}

void Array::copy(Direction direction, std::size_t axis, std::byte* strided,
                 std::byte*& packed) const {
  const std::size_t item = array_.itemsize();
  const bool is_element = axis == array_.ndim();
  if (is_element || (axis + 1 == array_.ndim() && array_.stride(axis) == 1)) {
    const std::size_t bytes = is_element ? item : item * array_.shape(axis);
    if (direction == Direction::Pack) {
      std::memcpy(packed, strided, bytes);
    } else {
      std::memcpy(strided, packed, bytes);
    }
    packed += bytes;
    return;
  }
  const std::int64_t step = array_.stride(axis) * static_cast<std::int64_t>(item);
  for (std::size_t index = 0; index < array_.shape(axis); ++index) {
    copy(direction, axis + 1, strided + step * static_cast<std::int64_t>(index), packed);
  }
}

}  // namespace meshccl::python
