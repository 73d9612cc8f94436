// A field's keys, as docs/streams.md describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "common/spec/dtype.hpp"
#include "common/spec/json_reader.hpp"

namespace stoker {

enum class Decode : std::uint8_t { kUnsaid, kCf, kRaw };
enum class Missing : std::uint8_t { kKeep, kError, kDrop, kFill };

// One value for all of the last axis, or one for each place along it. None means "standard", until
// the data has been measured.
struct Statistics {
  std::vector<double> mean;
  std::vector<double> deviation;
};

// In the order in which the keys apply. Negative indices count from the end.
struct FieldSpec {
  std::string name;
  std::string dataset;
  std::vector<std::string> files;  // empty: the stream's
  std::vector<std::string> members;
  bool stacks_members = false;  // they were given as a list
  std::int64_t axis = 0;
  Decode decode = Decode::kUnsaid;
  std::vector<std::int64_t> columns;  // empty: all
  std::optional<std::pair<std::int64_t, std::int64_t>> steps;
  std::optional<Missing> missing;
  double fill = 0;
  std::optional<double> scale;
  std::optional<double> offset;
  std::optional<Statistics> normalize;
  std::optional<std::uint64_t> one_hot;
  std::optional<Shape> shape;
  std::optional<DType> dtype;

  // No user types these two.
  bool as_bytes = false;      // each element arrives as stored, along a last axis of uint8
  bool accepts_text = false;  // a string arrives as a uint64 that is equal for equal strings

  bool has_arithmetic() const { return scale || offset || normalize; }
  bool awaits_statistics() const { return normalize && normalize->mean.empty(); }
};

// `value` is a dataset's path or an object. An object without "dataset" reads the one called
// `name`.
FieldSpec parse_field(const std::string& name, const JsonValue& value);
std::vector<FieldSpec> parse_fields(const JsonValue& value);
Json field_json(const FieldSpec& field);

// A path, a glob or a list of them.
std::vector<std::string> parse_files(const JsonValue& value);

}  // namespace stoker
