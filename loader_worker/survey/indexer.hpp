#pragma once

#include <span>

#include "common/shm/work.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/read/array_reader.hpp"
#include "loader_worker/read/row_reader.hpp"

namespace stoker {

// Asks the format, once, where each chunk is.
class Indexer {
 public:
  Indexer(const Catalog& catalog, std::span<ChunkEntry> index, const Plan& plan,
          ArrayReader& arrays, Pulse& pulse)
      : catalog_(catalog), index_(index), plan_(plan), arrays_(arrays), pulse_(pulse) {}

  // libhdf5 doesn't promise what Node::locate relies on. So the number of chunks is compared with
  // libhdf5's, which must be equal, and some chunks with H5Dread's. A dataset whose chunks differ
  // is left to libhdf5. Both are false if any is.

  // Checks the small datasets too, while their files are open.
  bool build(const Work& work, RowReader& reader);
  // The others, once every part is built.
  bool check(const Work& work, RowReader& reader);

 private:
  bool is_small(const Source& source) const;
  bool check_source(const Source& source, RowReader& reader);
  void index_chunks(const Source& source, std::uint64_t first, std::uint64_t end);
  bool agrees_with_library(const Source& source, RowReader& reader);
  void refuse_unwritten_samples(const Source& source) const;

  const Catalog& catalog_;
  std::span<ChunkEntry> index_;
  const Plan& plan_;
  ArrayReader& arrays_;
  Pulse& pulse_;
};

}  // namespace stoker
