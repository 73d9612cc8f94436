#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "loader_worker/array/layout.hpp"
#include "loader_worker/format/hdf5/element_type.hpp"
#include "loader_worker/format/hdf5/file.hpp"

namespace stoker {

struct DatasetFacts {
  Shape dims;
  std::string storage;  // "contiguous", "chunked", "compact", "virtual" or "external"
  Shape chunk;
  std::vector<std::string> filters;
  std::optional<std::string> missing_filter;

  // Either why the field can't be had from it, worded to follow its name, or how it is.
  std::string refusal;
  std::optional<Layout> layout;
  Elements elements;
  std::uint64_t rows = 0;
  std::uint64_t address = 0;
  std::string why_library;  // if that is the route
};

// With `is_one_row` the whole dataset is a single sample.
DatasetFacts examine_dataset(hid_t dataset, const FieldSpec& field = {.decode = Decode::kRaw},
                             bool is_one_row = false);

}  // namespace stoker
