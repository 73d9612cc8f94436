// What workers find out about a stream's files: all that the planner and the consumer know.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/holding.hpp"
#include "common/spec/field_spec.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

// One array's rows within a field.
struct ArrayRows {
  std::uint64_t key = 0;  // equal for one dataset, by whatever names
  std::uint64_t first_row = 0;
  std::uint64_t rows = 0;
  std::uint64_t chunk_rows = 1;  // 1 where any row can be read alone at no extra cost

  void serialize(auto& archive) { archive(key, first_row, rows, chunk_rows); }
};

struct FieldSurvey {
  std::string name;
  std::string dataset;
  DType dtype = DType::kFloat32;     // as rows are held: it has room for the values of every file
  Shape shape;                       // of one row; along each axis the largest
  bool is_complex = false;           // the last axis is then the real and the imaginary part
  bool is_scaled = false;            // "decode" has done arithmetic
  std::optional<DType> usual_dtype;  // what is delivered unless a key says, if not `dtype`
  std::optional<std::int64_t> gap;   // what stands for NaN among integers
  std::optional<std::vector<std::string>> classes;
  Meaning meaning;
  Holding holding;
  std::optional<std::uint32_t> where;  // its place in the survey

  // What reading costs, which decides the plan. Each figure is that of the costliest part.
  std::uint64_t chunk_rows = 1;
  std::uint64_t chunk_bytes = 0;     // the most that is decoded in one go
  std::uint64_t row_cost_bytes = 0;  // what reading one row alone costs, as bytes read or decoded
  bool needs_decoding = false;       // filtered, cut across rows' columns, or read by libhdf5
  bool needs_library = false;
  Shape patch_chunk;  // the least that is read at once, along the axes that are cut

  std::vector<std::string> files;  // its own, if it has any
  std::vector<ArrayRows> parts;    // sorted by key
  std::uint64_t fingerprint = 0;   // of the parts' shapes and a sample of their bytes

  std::uint64_t row_bytes() const {
    return saturating_product(element_count(shape), dtype_size(dtype));
  }

  // As it is held.
  std::uint64_t mean_row_bytes() const {
    return holding.is_packed() ? holding.packed_bytes(holding.mean_units()) : row_bytes();
  }
  void serialize(auto& archive) {
    archive(name, dataset, dtype, shape, is_complex, is_scaled, usual_dtype, gap, classes, meaning,
            chunk_rows, chunk_bytes, row_cost_bytes, needs_decoding, needs_library, files, parts,
            fingerprint, holding, where, patch_chunk);
  }
};

// A file, or a group or dataset that `parts` names.
struct Home {
  std::uint32_t file = 0;
  std::string name;

  void serialize(auto& archive) { archive(file, name); }
};

struct PartList {
  std::vector<std::uint64_t> starts;  // each one's first row, and then the number of rows
  std::vector<std::uint64_t> homes;
  std::vector<std::uint64_t> dims;  // of each, along the axes that `patch` cuts
  bool is_by_axis = false;

  void serialize(auto& archive) { archive(starts, homes, dims, is_by_axis); }
};

struct Survey {
  std::vector<std::string> files;
  std::vector<FieldSurvey> fields;  // the delivered ones, the choosing ones, those that serve them
  std::uint32_t serving_fields = 0;
  std::uint64_t rows = 0;
  std::vector<std::uint64_t>
      series_starts;  // sorted rows at which any field passes to another part
  PartList parts;
  std::vector<Home> homes;
  std::vector<std::string> home_files;  // unless they are `files`
  std::optional<Patch> patch;
  std::vector<std::string> warnings;
  std::uint64_t file_bytes = 0;
  std::uint64_t catalog_bytes = 0;
  std::uint64_t indexed_chunks = 0;
  std::uint64_t indexed_datasets = 0;
  bool can_be_remembered = false;  // the disk cache is on, and would notice any change of the files
  bool is_distant = false;         // any of its files
  // Unless 0, this is all that is known yet: there is so much to find that workers should share it.
  std::uint32_t shares_to_do = 0;

  void serialize(auto& archive) {
    archive(files, fields, rows, series_starts, file_bytes, catalog_bytes, indexed_chunks,
            indexed_datasets, can_be_remembered, shares_to_do, serving_fields, parts, homes,
            home_files, patch, warnings, is_distant);
  }
};

// The least that one read costs, however few bytes it wants: a page.
inline constexpr std::uint64_t kSmallestReadBytes = 4096;
// A list's rows don't end where its chunks do, so `chunk_rows` is those of this many chunks.
inline constexpr std::uint64_t kChunksInListBlock = 8;
inline constexpr std::uint64_t kIndexBytesPerChunk = 12;
// One worker indexes and checks a dataset of up to so many chunks, in one visit to its file.
inline constexpr std::uint64_t kChunksIndexedTogether = 4096;

}  // namespace stoker
