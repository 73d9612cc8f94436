#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "common/spec/stream_spec.hpp"

namespace stoker {

// The fields that choose a stream's samples and are not delivered. A survey lists them after the
// delivered ones, in this order.
struct ChoosingFields {
  std::vector<FieldSpec> fields;
  std::optional<std::size_t> row_mask;  // places in `fields`
  std::optional<std::size_t> group;
  std::optional<std::size_t> sample_by;
};

ChoosingFields choosing_fields(const StreamSpec& spec);

}  // namespace stoker
