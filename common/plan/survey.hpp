// What a worker finds out about a stream's files: all that the planner and the consumer know.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/spec/dtype.hpp"

namespace stoker {

// Where files differ, each figure is that of the costliest.
struct FieldSurvey {
  std::string name;
  std::string dataset;
  DType dtype = DType::kFloat32;  // holds the values of every file
  Shape shape;                    // of one row

  std::uint64_t chunk_rows = 1;      // 1 where any row can be read alone at no extra cost
  std::uint64_t chunk_bytes = 0;     // the most that is decoded in one go
  std::uint64_t row_cost_bytes = 0;  // what reading one row alone costs, as bytes read or decoded
  bool needs_decoding = false;       // filtered, cut across rows' columns, or read by libhdf5

  std::vector<std::uint64_t> dataset_keys;  // sorted; equal keys are one dataset of one file

  std::uint64_t row_bytes() const {
    return saturating_product(element_count(shape), dtype_size(dtype));
  }
};

struct Survey {
  std::vector<std::string> files;
  std::vector<FieldSurvey> fields;
  std::uint64_t rows = 0;
  std::uint64_t file_bytes = 0;
  std::uint64_t catalog_bytes = 0;
  std::uint64_t indexed_chunks = 0;
  std::uint64_t indexed_datasets = 0;
};

// The least that one read costs, however few bytes it wants: a page.
inline constexpr std::uint64_t kSmallestReadBytes = 4096;
inline constexpr std::uint64_t kIndexBytesPerChunk = 12;

}  // namespace stoker
