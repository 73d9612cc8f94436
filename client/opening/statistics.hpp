#pragma once

#include <vector>

#include "client/opening/opening_pass.hpp"

namespace stoker {

// The stream's fields, with the mean and deviation over `rows` for each that awaits them. Workers
// reduce batches that are the same for any number of them, and the results are merged in order, so
// the bits are the same too.
std::vector<FieldSpec> measure_statistics(const Surveyed& stream, const RowSet& rows);

}  // namespace stoker
