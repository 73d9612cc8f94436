// A read-only file driver through which all of libhdf5's reading goes. It beats the worker's heart,
// turns what libhdf5 would read as zeros into errors, and shows where chunks are.
#pragma once

#include <hdf5.h>

#include <cstdint>
#include <optional>
#include <string>

#include "loader_worker/io/data_file.hpp"
#include "loader_worker/pulse.hpp"

namespace stoker {

// Comes before any other use of libhdf5.
void start_hdf5(Pulse& pulse);
hid_t file_access_settings();

// The file that holds an object, which an external link may have led to.
DataFile& file_holding(hid_t object);

// Throws what the driver met during the latest calls. libhdf5 can't pass it on, and may hide it.
void rethrow_driver_failure();

// The innermost cause of the latest call's failure, in libhdf5's words.
std::string hdf5_failure();

struct ChunkLocation {
  std::uint64_t address = 0;
  std::uint64_t bytes = 0;
  std::uint32_t skipped_filters = 0;
};

// Nothing if the chunk was never written. This asks H5Dread_chunk for the chunk, and has the driver
// note the read in place of doing it: libhdf5's own queries take time in proportion to the number
// of chunks, and for some indexes give wrong answers.
std::optional<ChunkLocation> locate_chunk(hid_t dataset, const hsize_t* origin);

}  // namespace stoker
