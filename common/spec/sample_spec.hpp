// The keys that say which samples a stream has, as docs/sampling.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <array>
#include "common/spec/field_spec.hpp"
#include "common/spec/listed_rows.hpp"

namespace stoker {

enum class SplitBy : std::uint8_t { kRows, kGroups, kWithinGroups, kParts };

struct Window {
  std::uint64_t length = 1;
  std::uint64_t stride = 1;
  std::uint64_t sampling_rate = 1;
  std::uint64_t before = 0;  // rows of padding
  std::uint64_t after = 0;
  bool is_across = false;

  // From a sample's first row to its last.
  std::uint64_t span() const { return (length - 1) * sampling_rate + 1; }
  bool is_padded() const { return before + after > 0; }
  // In a series that is to give a window.
  std::uint64_t least_rows() const { return span() - before - after; }
  void serialize(auto& archive) {
    archive(length, stride, sampling_rate, before, after, is_across);
  }
};

struct Patch {
  Shape shape;
  Shape stride;
  std::uint64_t random = 0;  // boxes a part and pass; 0 for the grid
  std::optional<double> above;
  std::optional<double> share;
  bool is_tiling = false;  // the last boxes overhang, so each value is in one; no key sets it

  // The same boxes on a grid.
  Patch as_grid() const { return {shape, stride, 0, above}; }
  Patch as_tiling() const { return {.shape = shape, .stride = shape, .is_tiling = true}; }
  void serialize(auto& archive) { archive(shape, stride, random, above, share, is_tiling); }
};

// A pattern or one name, or else a list of names. Empty: each file is a part.
struct PartNames {
  std::vector<std::string> names;
  bool is_list = false;

  bool operator==(const PartNames&) const = default;
  bool empty() const { return names.empty(); }
  void serialize(auto& archive) { archive(names, is_list); }
};

using Fractions = std::pair<double, double>;

struct SampleSpec {
  std::optional<ListedRows> listed_rows;
  std::vector<Fractions> split;  // sorted; empty: all
  std::optional<SplitBy> split_by;
  std::optional<std::uint64_t> split_seed;
  std::optional<Window> window;
  std::optional<Patch> patch;

  // One without a name was given as text, which may be the name of one of the stream's fields.
  std::optional<FieldSpec> row_mask;
  std::optional<FieldSpec> group;
  std::optional<FieldSpec> balance;
  std::optional<FieldSpec> weights;
  std::optional<FieldSpec> foreground;

  // A derived stream that names its files holds its parent's `rows` until it opens, when a worker
  // can tell whether the files are the same. These are the parent's, as absolute paths or globs.
  std::vector<std::string> files_of_rows;
  bool declines_rows = false;  // it has every row, though its parent has `rows`

  bool is_weighted() const { return balance || weights; }
  SplitBy what_is_split() const {
    return split_by.value_or(patch ? SplitBy::kParts : SplitBy::kRows);
  }
  bool splits_wholes() const {
    return what_is_split() == SplitBy::kGroups || what_is_split() == SplitBy::kParts;
  }
  auto references() { return std::array{&row_mask, &group, &balance, &weights, &foreground}; }
  bool has_rows() const { return listed_rows || row_mask; }
  void clear_rows();
};

// Applies those of `keys` that are a SampleSpec's, and checks that the result makes sense.
void apply_sample_keys(const JsonValue& keys, SampleSpec& spec);
void add_sample_keys_to(Json& json, const SampleSpec& spec);

}  // namespace stoker
