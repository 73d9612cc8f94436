#pragma once

#include <optional>
#include <string>

#include "loader_worker/hdf5/handle.hpp"
#include "loader_worker/index/layout.hpp"

namespace stoker {

struct ElementType {
  std::string name;                     // "float32", "strings"
  std::optional<ElementFormat> format;  // nothing if it isn't numbers
};

ElementType element_type_of(hid_t dataset);

// The type to ask H5Dread for, so that it yields `format`.
Handle memory_type(hid_t dataset, const ElementFormat& format);

}  // namespace stoker
