#pragma once

#include "common/spec/field_spec.hpp"
#include "loader_worker/format/hdf5/element_type.hpp"

namespace stoker {

// Applies "decode" to the elements of a dataset that has netCDF's packing attributes. Throws
// Unreadable if it has them and the field doesn't say what to do.
void apply_packing(hid_t dataset, const FieldSpec& field, Elements& elements);

}  // namespace stoker
