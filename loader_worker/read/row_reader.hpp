#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/plan/plan.hpp"
#include "common/shm/pulse.hpp"
#include "loader_worker/codec/filters.hpp"
#include "loader_worker/read/array_reader.hpp"
#include "loader_worker/read/chunks.hpp"
#include "loader_worker/read/piece.hpp"
#include "loader_worker/store/store.hpp"

namespace stoker {

// Where one field's rows go: an array of them, in the type that the survey found.
struct RowTarget {
  std::size_t field = 0;  // in the catalog
  DType dtype = DType::kUInt8;
  std::byte* rows = nullptr;
  bool streaming = false;  // see CopyHints
};

// Reads rows from the files. Requests for all the fields of a batch or a load are added and then
// finished together, which keeps the disk's queue full.
class RowReader {
 public:
  explicit RowReader(Chunks& chunks) : chunks_(chunks), catalog_(chunks.catalog) {}

  // Forgets the requests of work that failed.
  void begin();
  // `runs` must last until finish().
  void add(const RowTarget& target, std::span<const RowRun> runs, Share share = {});
  // When this returns, the rows are in place and their files are known to be unchanged.
  void finish();

  bool reads_chunk_as_library_does(const Source& source, std::uint64_t chunk);

 private:
  struct Request {
    Piece piece;
    RowTarget target;
  };
  // Elements of a box, as read or decoded.
  struct Fetched {
    std::span<const std::byte> bytes;
    Coordinates strides;
  };

  void add_piece(const Piece& piece, const RowTarget& target);
  void fetch_requests();
  Fetched decode(const Request& request, const Box& box, std::span<const std::byte> stored);

  void deliver(const Piece& piece, const RowTarget& target, const Box& box, const Fetched& elements,
               const std::byte* coming = nullptr);

  Chunks& chunks_;
  const Catalog& catalog_;
  std::vector<Request> requests_;
  std::vector<Extent> extents_;  // one for each request
};

}  // namespace stoker
