#pragma once

#include <cstdint>

#include "loader_worker/format/hdf5/dataset.hpp"

namespace stoker {

// Of an object's header, within its file.
std::uint64_t address_of(hid_t object);

// Equal for all names of one dataset in one file, and for nothing else.
std::uint64_t dataset_key(hid_t dataset);

// A hash of a few kilobytes of a dataset's stored bytes. Copies of the file give the same.
std::uint64_t sample_of_content(hid_t dataset, const DatasetFacts& facts);

}  // namespace stoker
