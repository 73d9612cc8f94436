#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "loader_worker/hdf5/element_type.hpp"
#include "loader_worker/hdf5/file.hpp"
#include "loader_worker/index/layout.hpp"

namespace stoker {

struct DatasetFacts {
  Shape dims;
  ElementType type;
  std::string storage;  // "contiguous", "chunked", "compact", "virtual" or "external"
  Shape chunk;
  std::vector<std::string> filters;
  std::optional<std::string> missing_filter;

  // Only for numbers with at least one axis.
  std::optional<Layout> layout;
  std::uint64_t address = 0;
  std::string why_library;  // if that is the route
};

DatasetFacts examine_dataset(hid_t dataset);

}  // namespace stoker
