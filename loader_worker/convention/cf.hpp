// Packing and gaps, as netCDF4 for Python applies the CF conventions.
#pragma once

#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

struct Unpacking {
  DType stored = DType::kUInt8;  // after `_Unsigned`
  DType held = DType::kUInt8;
  DType usual = DType::kUInt8;  // as delivered, unless a key says
  Packing packing;
  std::vector<StoredValue> gaps;
};

// Throws Unreadable if the array has such attributes and the field doesn't say what to do.
Unpacking unpacking_of(Node& node, DType dtype, const SurveyedField& field);

bool is_netcdf_variable(Node& node);

}  // namespace stoker
