// A Python array, seen as the flat memory that a call needs.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <meshccl/types.hpp>
#include <optional>
#include <vector>

namespace meshccl::python {

namespace nb = nanobind;

/// Borrows the memory of a DLPack or buffer object. A C-contiguous array is used where it lies; a
/// strided one is copied here, and back by write_back().
class Array {
 public:
  /// `type` reads the bytes as that type in place of the array's own. An array for a call on
  /// a CUDA stream may lie on a GPU, and must be C-contiguous.
  Array(nb::handle object, bool writable, std::optional<DataType> type, bool on_stream);

  std::uintptr_t address() const;
  std::size_t count() const { return array_.nbytes() / size_of(type_); }
  DataType type() const { return type_; }
  /// A complex element counts as two real ones.
  bool is_complex() const { return is_complex_; }
  bool is_strided() const { return !packed_.empty(); }
  void write_back();

 private:
  enum class Direction { Pack, Unpack };
  void copy(Direction direction, std::size_t axis, std::byte* strided, std::byte*& packed) const;
  void copy(Direction direction);

  nb::ndarray<nb::ro> array_;
  DataType type_;
  bool is_complex_;
  std::vector<std::byte> packed_;
};

}  // namespace meshccl::python
