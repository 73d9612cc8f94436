#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>
#include "common/spec/dtype.hpp"

namespace stoker {

// Views of one buffer of the ring. They stay valid, even after the stream has closed, for as long
// as any copy of `keep_alive` exists. The last copy may go in any thread.
struct Batch {
  std::uint64_t number = 0;  // counted from the stream's start, across epochs
  std::uint64_t epoch = 0;
  std::span<std::int64_t> indices;  // each sample's first row, counted across all files
  std::size_t padding = 0;          // how many samples at the end are repeats
  std::vector<std::span<std::byte>>
      fields;                 // in the order of Stream::fields(); C order, 64-aligned
  std::vector<Shape> shapes;  // of a sample of each field; empty unless one is ragged
  std::shared_ptr<void> keep_alive;

  std::size_t size() const { return indices.size(); }
};

}  // namespace stoker
