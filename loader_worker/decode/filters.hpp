// Undoes HDF5's filters without libhdf5.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <stdexcept>

#include "loader_worker/io/aligned_buffer.hpp"

namespace stoker {

struct Filter {
  std::uint32_t id = 0;             // as registered with The HDF Group
  std::uint32_t element_bytes = 0;  // of the shuffle

  auto operator<=>(const Filter&) const = default;
};

inline constexpr std::uint32_t kDeflateFilter = 1;
inline constexpr std::uint32_t kShuffleFilter = 2;

bool can_decode(std::uint32_t filter_id);

// Says what is wrong with a chunk. The caller knows where it is.
class CorruptChunk : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class ChunkDecoder {
 public:
  // `filters` are in the order in which they were applied; bit i of `skipped` says that the i-th
  // was not. The result has exactly `chunk_bytes`, and lasts until the next call.
  std::span<const std::byte> decode(std::span<const Filter> filters, std::uint32_t skipped,
                                    std::span<const std::byte> stored, std::size_t chunk_bytes);

 private:
  std::array<AlignedBuffer, 2> buffers_;
};

}  // namespace stoker
