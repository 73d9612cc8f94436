// The keys that say which samples a stream has, as docs/sampling.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/spec/field_spec.hpp"
#include "common/spec/listed_rows.hpp"

namespace stoker {

enum class SplitBy : std::uint8_t { kRows, kGroups, kWithinGroups };

struct Window {
  std::uint64_t length = 1;
  std::uint64_t stride = 1;
  std::uint64_t sampling_rate = 1;

  // From a sample's first row to its last.
  std::uint64_t span() const { return (length - 1) * sampling_rate + 1; }
};

using Fractions = std::pair<double, double>;

struct SampleSpec {
  std::optional<ListedRows> listed_rows;
  std::vector<Fractions> split;  // sorted; empty: all
  std::optional<SplitBy> split_by;
  std::optional<std::uint64_t> split_seed;
  std::optional<Window> window;

  // One without a name was given as text, which may be the name of one of the stream's fields.
  std::optional<FieldSpec> row_mask;
  std::optional<FieldSpec> group;
  std::optional<FieldSpec> balance;
  std::optional<FieldSpec> weights;

  // A derived stream that names its files holds its parent's `rows` until it opens, when a worker
  // can tell whether the files are the same. These are the parent's, as absolute paths or globs.
  std::vector<std::string> files_of_rows;
  bool declines_rows = false;  // it has every row, though its parent has `rows`

  bool is_weighted() const { return balance || weights; }
  bool has_rows() const { return listed_rows || row_mask; }
  void clear_rows();
};

// Applies those of `keys` that are a SampleSpec's, and checks that the result makes sense.
void apply_sample_keys(const JsonValue& keys, SampleSpec& spec);
void add_sample_keys_to(Json& json, const SampleSpec& spec);

}  // namespace stoker
