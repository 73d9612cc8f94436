// What a worker finds out about a stream's files: all that the planner and the consumer know.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "common/spec/dtype.hpp"

namespace stoker {

// One dataset's rows within a field. Equal keys are one dataset of one file.
struct DatasetRows {
  std::uint64_t key = 0;
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
};

// Where files differ, each figure is that of the costliest.
struct FieldSurvey {
  std::string name;
  std::string dataset;
  DType dtype = DType::kFloat32;  // holds the values of every file
  Shape shape;                    // of one row
  bool is_complex = false;        // the last axis is then the real and the imaginary part
  bool is_unpacked = false;       // "decode" has done arithmetic

  std::uint64_t chunk_rows = 1;      // 1 where any row can be read alone at no extra cost
  std::uint64_t chunk_bytes = 0;     // the most that is decoded in one go
  std::uint64_t row_cost_bytes = 0;  // what reading one row alone costs, as bytes read or decoded
  bool needs_decoding = false;       // filtered, cut across rows' columns, or read by libhdf5
  bool needs_library = false;

  std::vector<std::string> files;     // its own, if it has any
  std::vector<DatasetRows> datasets;  // sorted by key
  std::uint64_t fingerprint = 0;      // of the datasets' shapes and a sample of their bytes

  std::uint64_t row_bytes() const {
    return saturating_product(element_count(shape), dtype_size(dtype));
  }
};

struct Survey {
  std::vector<std::string> files;
  std::vector<FieldSurvey> fields;  // the delivered ones, then the choosing ones
  std::uint64_t rows = 0;
  std::vector<std::uint64_t> file_starts;  // sorted rows at which any field passes to another file
  std::uint64_t file_bytes = 0;
  std::uint64_t catalog_bytes = 0;
  std::uint64_t indexed_chunks = 0;
  std::uint64_t indexed_datasets = 0;
  std::uint64_t virtual_sources = 0;  // a hash of which datasets they are; it stays in the worker
  bool can_be_remembered = false;  // the disk cache is on, and would notice any change of the files
};

// The least that one read costs, however few bytes it wants: a page.
inline constexpr std::uint64_t kSmallestReadBytes = 4096;
inline constexpr std::uint64_t kIndexBytesPerChunk = 12;

}  // namespace stoker
