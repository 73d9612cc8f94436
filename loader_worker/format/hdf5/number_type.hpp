#pragma once

#include <optional>

#include "common/spec/dtype.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// A type that is one number, or a dense array of them.
struct Numbers {
  DType dtype = DType::kUInt8;
  Shape shape;
  bool is_swapped = false;
  bool is_complex = false;  // the last axis is the two parts
  bool is_unusual = false;  // no machine's format: libhdf5 must convert it to `dtype`
};

std::optional<Numbers> numbers_in(hid_t type);

// The machine's own type for these numbers.
Handle native_type(const Numbers& numbers);

}  // namespace stoker
