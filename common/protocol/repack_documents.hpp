// What a command that repacks a file and its worker tell each other. The worker writes the output's
// skeleton: all of it but the values of large datasets, which the command then fills from streams.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/permutation.hpp"
#include "common/shm/control.hpp"

namespace stoker {

// Such a crew has no ring or pool, and is passed these in their places.
inline constexpr SegmentRole kOutputFile = kRingSegment;
inline constexpr SegmentRole kSkeletonProgressSegment = kPoolSegment;

// In bytes of values. The worker alone writes it.
struct SkeletonProgress {
  Shared<std::uint64_t> copied_bytes;
  Shared<std::uint64_t> total_bytes;  // of the whole output
};

struct RepackBrief {
  std::string input;   // absolute
  std::string output;  // absolute; where the file will appear
  std::uint64_t memory_bytes = 0;
  std::optional<std::uint64_t> shuffle_seed;
  std::vector<std::string> fields;  // the datasets to shuffle; empty for all that have rows

  // at(row) is the row of the output to which that row of the input goes.
  Permutation destinations(std::uint64_t rows) const;
};

// A contiguous dataset of the output whose values are still to be written.
struct Vacancy {
  std::string dataset;
  std::uint64_t address = 0;
  std::uint64_t rows = 0;
  std::uint64_t row_bytes = 0;
  std::uint64_t band_bytes = 0;  // of the input's chunks that share rows, decoded
  bool is_shuffled = false;
};

// A file from which values come, as it was when the work began.
struct InputStamp {
  std::string path;
  std::uint64_t bytes = 0;
  std::int64_t modified_ns = 0;
};

struct Skeleton {
  std::vector<Vacancy> vacancies;
  std::vector<InputStamp> inputs;
  std::uint64_t datasets = 0;
  std::vector<std::string> shuffled;  // datasets
  std::vector<std::string> warnings;
};

void write_repack_brief(int segment, const RepackBrief& brief);
RepackBrief read_repack_brief(int segment);

void write_skeleton(int segment, const Skeleton& skeleton);
Skeleton read_skeleton(int segment);

// For an errno that writing the output met.
[[noreturn]] void throw_output_failure(const std::string& output, int code);

}  // namespace stoker
