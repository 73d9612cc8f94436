#pragma once

#include "loader_worker/array/format.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// Throws Unreadable if the dataset's header contradicts itself.
ArrayFacts facts_of(hid_t dataset);

Shape dims_of(hid_t space);
// The origin and the extent of the least box around a selection, which is not empty.
std::pair<Shape, Shape> bounds_of(hid_t space);

// Repacking ends a dataset's comment with this if it gave values to what was never written.
inline constexpr std::string_view kNotAllWritten = "Stoker: the original was not all written.";
std::string comment_of(hid_t object);

}  // namespace stoker
