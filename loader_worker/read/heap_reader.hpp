// Reads variable-length rows straight from their files' heaps.
#pragma once

#include "loader_worker/codec/global_heap.hpp"
#include "loader_worker/read/chunks.hpp"

namespace stoker {

struct HeapRow {
  const Source* source = nullptr;
  std::uint64_t object = 0;  // as the catalog has it
  std::uint64_t row = 0;     // the field's
  std::uint64_t entries = 0;
  DType dtype = DType::kUInt8;
  std::byte* target = nullptr;
  std::uint64_t value_stride = 0;
};

// Is used as RowReader is. A collection's size and its objects' places are known only once it is
// read, so it may take several rounds.
class HeapReader {
 public:
  explicit HeapReader(Chunks& chunks) : chunks_(chunks) {}

  void begin() { rows_.clear(); }
  void add(const HeapRow& row);
  void finish();

 private:
  struct Collection {
    std::span<HeapRow> rows;  // by their objects' numbers; a row loses its target once it is read
    std::size_t rows_left = 0;
    HeapWalk walk;
  };

  std::uint64_t bytes_of(const HeapRow& row) const;
  Extent next_extent(const Collection& collection) const;
  void go_on(Collection& collection, std::span<const std::byte> bytes);

  Chunks& chunks_;
  std::vector<HeapRow> rows_;
};

}  // namespace stoker
