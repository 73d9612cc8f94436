// A Gather and its gradient. Atomic additions would come in any order, so the gradient sorts the
// ids, and then adds up each one's rows in the order of their places.
#pragma once

#include "trainer/cuda/divisor.hpp"

namespace stoker::trainer {

struct GatherRows {
  std::uint32_t count;
  std::uint32_t width;
  std::uint32_t table_rows;
  const float* table;
  const std::uint32_t* ids;
  float* rows;

  STOKER_PORTABLE void operator()(std::uint32_t row, std::uint32_t column) const {
    const std::size_t id = ids[row];
    rows[row * width + column] = id < table_rows ? table[id * width + column] : 0;
  }
};

// No two are equal.
struct alignas(8) IdUse {
  std::uint32_t id;
  std::uint32_t place;

  STOKER_PORTABLE bool operator<(IdUse other) const {
    return id != other.id ? id < other.id : place < other.place;
  }
};

// Merges sorted runs, kRuns into one: each use counts those that come before it.
struct MergeUses {
  static constexpr std::size_t kRuns = 16;

  std::uint32_t count;
  std::uint32_t width;  // 1
  Divisor run;
  const std::uint32_t* ids;
  const IdUse* runs;  // null while each run is one of the ids
  IdUse* merged;

  STOKER_PORTABLE void operator()(std::uint32_t place, std::uint32_t /*column*/) const {
    const IdUse own = use_at(place);
    const std::size_t first = run.quotient(place) / kRuns * kRuns * run.value;
    std::size_t rank = first;
    for (std::size_t start = first; start < first + kRuns * run.value && start < count;
         start += run.value) {
      auto low = static_cast<std::uint32_t>(start);
      std::uint32_t high = count - low > run.value ? low + run.value : count;
      while (low < high) {
        const std::uint32_t middle = (low + high) / 2;
        if (use_at(middle) < own) {
          low = middle + 1;
        } else {
          high = middle;
        }
      }
      rank += low - start;
    }
    merged[rank] = own;
  }

  STOKER_PORTABLE IdUse use_at(std::uint32_t place) const {
    return runs != nullptr ? runs[place] : IdUse{ids[place], place};
  }
};

// An id such as padding's may have most of the uses, so they are added in pieces. One starts where
// an id does, and at each multiple of this.
inline constexpr std::uint32_t kPieceUses = 64;

struct SumPieces {
  std::uint32_t count;
  std::uint32_t width;
  const IdUse* sorted;
  const float* rows;
  float* sums;  // a row for each use, of which only those that start a piece are set

  STOKER_PORTABLE void operator()(std::uint32_t start, std::uint32_t column) const {
    const std::uint32_t id = sorted[start].id;
    if (start % kPieceUses != 0 && sorted[start - 1].id == id) return;
    float sum = 0;
    std::uint32_t use = start;
    do {
      sum += rows[sorted[use++].place * width + column];
    } while (use % kPieceUses != 0 && use < count && sorted[use].id == id);
    sums[start * width + column] = sum;
  }
};

struct JoinPieces {
  std::uint32_t count;
  std::uint32_t width;
  std::uint32_t table_rows;
  const IdUse* sorted;
  const float* sums;
  float* table;  // of zeros

  STOKER_PORTABLE void operator()(std::uint32_t start, std::uint32_t column) const {
    const std::size_t id = sorted[start].id;
    if (id >= table_rows || (start > 0 && sorted[start - 1].id == id)) return;
    float sum = 0;
    for (std::uint32_t piece = start; piece < count && sorted[piece].id == id;
         piece += kPieceUses - piece % kPieceUses) {
      sum += sums[piece * width + column];
    }
    table[id * width + column] = sum;
  }
};

}  // namespace stoker::trainer
