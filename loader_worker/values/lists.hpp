// Checks and applies what files say of rows of varying length: offsets, and sparse places.
#pragma once

#include <optional>
#include <span>
#include <vector>
#include "common/spec/dtype.hpp"

namespace stoker {

// Turns offsets, which may come a block at a time, into the lengths of rows.
class OffsetParser {
 public:
  explicit OffsetParser(std::uint64_t entries) : entries_(entries) {}

  // False at the first that is no whole number, is out of order or lies beyond the entries.
  bool add(DType dtype, std::span<const std::byte> offsets);

  std::uint64_t count() const { return count_; }  // of the sound ones
  std::uint64_t first() const { return first_; }
  std::uint64_t last() const { return last_; }
  std::vector<std::uint32_t> lengths;

 private:
  std::uint64_t entries_;
  std::uint64_t count_ = 0;
  std::uint64_t first_ = 0;
  std::uint64_t last_ = 0;
};

struct SparseRow {
  DType dtype = DType::kFloat32;
  DType places_dtype = DType::kInt32;
  const std::byte* values = nullptr;
  const std::byte* places = nullptr;
  std::uint64_t entries = 0;
};

// Entries in one place add up, as in SciPy. False if a place is not below `width`.
bool make_dense(const SparseRow& row, std::uint64_t width, std::byte* dense);

}  // namespace stoker
