#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <span>

#include "common/os/aligned_buffer.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/format/hdf5/file.hpp"

namespace stoker {

// Reads the catalog's sources through libhdf5, and keeps the latest few open.
class LibraryReader {
 public:
  LibraryReader(const Catalog& catalog, Pulse& pulse) : catalog_(catalog), pulse_(pulse) {}

  // Valid until another source is asked for.
  hid_t dataset(const Source& source) { return open(source).dataset.get(); }

  // The box's elements, in C order and in private memory, until the next call.
  std::span<const std::byte> read(const Source& source, const Box& box);

  // Throws if a file that libhdf5 opened by itself for the reads since the last call has changed.
  void check_other_files();

 private:
  struct OpenDataset {
    const Source* source;
    Handle dataset;
    Handle space;
    Handle memory_type;
  };

  const OpenDataset& open(const Source& source);
  std::span<const std::byte> hash_strings(const OpenDataset& opened, hid_t space,
                                          std::span<std::byte> strings);

  const Catalog& catalog_;
  Pulse& pulse_;
  std::optional<Hdf5File> file_;  // the latest
  std::deque<OpenDataset> open_;  // latest first
  std::vector<const Source*> unchecked_;
  AlignedBuffer buffer_;
  std::vector<std::uint64_t> hashes_;
};

}  // namespace stoker
