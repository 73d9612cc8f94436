// A read-only file driver through which all of libhdf5's reading goes. It beats the worker's heart,
// turns what libhdf5 would read as zeros into errors, and shows where chunks are.
#pragma once

#include <hdf5.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <exception>
#include <optional>
#include <string>
#include <vector>

#include "common/shm/pulse.hpp"
#include "loader_worker/array/format.hpp"
#include "loader_worker/format/hdf5/failures.hpp"
#include "loader_worker/store/data_file.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// Comes before any other use of libhdf5.
void start_hdf5(Pulse& pulse);
hid_t file_access_settings();
void open_linked_files_by(OpenDataFile open, ExpectDataFiles expect);
DataFile open_linked_file(const std::string& path);
// A hint that those are opened next, by the names that the file `referrer` has for them.
void expect_linked_files(std::vector<std::string> names, const std::string& referrer);
// libhdf5 reads through `file`, and doesn't open it again.
hid_t open_named_file(const DataFile& file);
// Whether libhdf5 has ever tried a file of its own accord, for a link or a virtual dataset.
bool has_looked_beyond_named_files();

// The file that holds an object, which an external link may have led to.
DataFile& file_holding(hid_t object);

// From now on, the children of each node of a tree that is read in that object's file are expected.
void expect_walks_in(hid_t object);

// Reads at those places of that object's file, which ascend, are to come about in turn. So with
// each of them the next few are expected.
void expect_in_turn(hid_t object, std::vector<Extent> places);

// Throws what the driver met during the latest calls. libhdf5 can't pass it on, and may hide it.
void rethrow_driver_failure();
// Puts another in its place.
std::exception_ptr exchange_driver_failure(std::exception_ptr failure);

// Nothing if the chunk was never written. This asks H5Dread_chunk for the chunk, and has the driver
// note the read in place of doing it: libhdf5's own queries take time in proportion to the number
// of chunks, and for some indexes give wrong answers.
std::optional<ChunkLocation> locate_chunk(hid_t dataset, const Coordinates& origin);

}  // namespace stoker
