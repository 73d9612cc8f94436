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

// Values that follow each other: whole rows, or a part of one.
struct ValuesInPlace {
  const std::byte* values = nullptr;
  RowRun rows;
  std::uint64_t first_value = 0;  // within the row
  std::uint64_t count = 0;        // of each row
};
// Takes values from where they were read or decoded, which spares them a copy.
using RowSink = std::function<void(const ValuesInPlace&)>;
bool can_feed_sink(const Layout& layout, bool takes_parts_of_rows);

// Where one field's rows go: an array of them, in the type that the survey found.
struct RowTarget {
  std::size_t field = 0;  // in the catalog
  DType dtype = DType::kUInt8;
  std::byte* rows = nullptr;
  bool streaming = false;         // see CopyHints
  std::uint64_t row_stride = 0;   // unless they lie end to end
  const RowSink* sink = nullptr;  // in the place of `rows`, where can_feed_sink allows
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
    bool is_one_stretch = false;
  };
  // Elements of a box, as read or decoded.
  struct Fetched {
    std::span<const std::byte> bytes;
    Coordinates strides;
  };

  void add_piece(const Piece& piece, const RowTarget& target);
  void add_request(const Request& wanted, const Extent& extent);
  void fetch_requests();
  void deliver_stretch(const Request& request, std::span<const std::byte> stored,
                       const std::byte* coming);
  Fetched decode(const Request& request, const Box& box, std::span<const std::byte> stored);

  void deliver(const Piece& piece, const RowTarget& target, const Box& box, const Fetched& elements,
               const std::byte* coming = nullptr);

  Chunks& chunks_;
  const Catalog& catalog_;
  std::vector<Request> requests_;
  std::vector<Extent> extents_;  // one for each request
};

}  // namespace stoker
