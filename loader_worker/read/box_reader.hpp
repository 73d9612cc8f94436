// Reads boxes of arrays into memory of any strides. Boxes that share a chunk share its decoding.
#pragma once

#include "loader_worker/read/chunks.hpp"
#include "loader_worker/read/piece.hpp"

namespace stoker {

struct BoxTarget {
  DType dtype = DType::kUInt8;
  std::byte* corner = nullptr;
  Coordinates strides;             // in bytes, along the layout's axes
  std::uint64_t value_stride = 0;  // within an element
  bool streaming = false;          // see CopyHints
};

// Is used as RowReader is.
class BoxReader {
 public:
  explicit BoxReader(Chunks& chunks) : chunks_(chunks), catalog_(chunks.catalog) {}

  void begin();
  // Shares take the chunks in turns of kTurnBytes, and so many turns come before this array.
  void add(const Source& source, const Box& box, const BoxTarget& target, Share share = {},
           std::uint64_t earlier_turns = 0);
  void finish();

  static constexpr std::uint64_t kTurnBytes = 512 * kKiB;

 private:
  struct Want {
    const Source* source;
    DType dtype;
    std::byte* corner;
    std::uint64_t value_stride;
    std::size_t first_number;  // of its origin, extent and strides, axis by axis
    bool streaming;
  };
  // A box's part in one chunk.
  struct Touch {
    const Source* source;
    std::uint64_t chunk;
    std::size_t want;
    auto operator<=>(const Touch&) const = default;
  };
  // Touches of one chunk. Unless `slab` is kWhole, it is one touch at one place on `slab_axis`.
  struct Request {
    static constexpr std::uint64_t kWhole = ~std::uint64_t{0};
    std::span<const Touch> touches;
    std::uint32_t slab_axis = 0;
    std::uint64_t slab = kWhole;
  };

  void add_touches(const Source& source, const Box& box, Share share, std::uint64_t earlier_turns);
  Box box_of(const Touch& touch, const Request& request) const;
  Box bounds_of(const Request& request) const;
  void request_chunk(std::span<const Touch> touches);
  void request_stored(const Touch& touch, std::uint64_t address);
  void fetch_requests();
  void deliver(const Request& request, const Box& bounds, std::span<const std::byte> elements,
               const Coordinates& strides);

  Chunks& chunks_;
  const Catalog& catalog_;
  std::vector<Want> wants_;
  std::vector<std::uint64_t> numbers_;
  std::vector<Touch> touches_;
  std::vector<Request> requests_;
  std::vector<Extent> extents_;  // one for each request
};

}  // namespace stoker
