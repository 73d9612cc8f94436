#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "loader_worker/array/layout.hpp"

namespace stoker {

// How a convention makes one array of others.
struct View {
  enum class Kind : std::uint8_t {
    kNone,
    kSparse,          // paths: the values, their columns, the rows' starts; numbers: the shape
    kSparseByColumn,  // the same, of the transposed matrix
    kNullable,        // paths: the values, and where there is none
    kColumns,         // for each column a path, and a number for its place in that array
    kColumn,          // one such, without an axis of its own
    kCharacters,      // the last axis makes a string
  };

  Kind kind = Kind::kNone;
  std::vector<std::string> paths;
  std::vector<std::uint64_t> numbers;

  auto operator<=>(const View&) const = default;
  void serialize(auto& archive) { archive(kind, paths, numbers); }
};

// Neighbouring columns of an array, and where they go in a row.
struct Pick {
  std::uint64_t stored = 0;
  std::uint64_t place = 0;
  std::uint64_t count = 1;

  std::uint64_t stored_end() const { return stored + count; }
  auto operator<=>(const Pick&) const = default;
};

// All that it takes to make a field's rows of an array's bytes. Many arrays share one.
struct Recipe {
  Layout layout;
  std::vector<ValueRun> runs;
  std::vector<StoredValue> gaps;
  std::vector<Code> codes;
  std::vector<Pick> picks;  // along `layout.picked_axis`, sorted by their starts and their ends
  View view;
  Shape row_shape;  // only where it differs among a field's arrays

  auto operator<=>(const Recipe&) const = default;
  ElementRecipe elements() const { return {layout.element, runs, gaps, codes}; }
  void serialize(auto& archive) { archive(layout, runs, gaps, codes, picks, view, row_shape); }
};

// Plain data goes as it lies in memory.
template <typename Archive, typename Plain>
  requires std::is_same_v<Plain, Layout> || std::is_same_v<Plain, ValueRun> ||
           std::is_same_v<Plain, Code> || std::is_same_v<Plain, Pick>
void serialize(Archive& archive, Plain& plain) {
  static_assert(std::is_trivially_copyable_v<Plain>);
  archive(*reinterpret_cast<unsigned char(*)[sizeof plain]>(&plain));  // NOLINT(*-c-arrays)
}

}  // namespace stoker
