#pragma once

#include <string>
#include <vector>

#include "loader_worker/format/hdf5/repack/contents.hpp"

namespace stoker {

// Marks the datasets that have a row for each sample as shuffled: `fields`, or else all that have
// rows. Throws where that might part rows that belong together. Returns warnings.
std::vector<std::string> choose_sample_datasets(const Hdf5File& file,
                                                const std::vector<std::string>& fields,
                                                Contents& contents);

}  // namespace stoker
