// A field's keys, as docs/streams.md describes them.
#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <span>
#include "common/spec/values.hpp"
#include "common/steps/steps.hpp"

namespace stoker {

enum class Decode : std::uint8_t { kUnsaid, kCf, kRaw };

// What a field is read for. No key sets it.
enum class Use : std::uint8_t {
  kValues,   // text arrives as classes
  kNumbers,  // text is refused
  kLabels,   // only equality matters, so text arrives as its hash
  kBytes,    // each element arrives as stored, along a last axis of uint8
};

enum class Per : std::uint8_t { kRow, kPart, kStream };
enum class Info : std::uint8_t { kPart, kRow, kCorner, kExtent, kMask };

// A bit for each axis of a row, from its first.
using AxisSet = std::uint64_t;

// How rows that differ in shape, or samples that leave their part, come to have one shape.
struct Padding {
  std::optional<Shape> ragged;  // empty: the batch's largest
  bool cuts = false;
  double fill = 0;
  bool repeats_edge = false;
  AxisSet axes = 0;  // that are padded; in keys, those that a parent's field was found to pad

  void serialize(auto& archive) { archive(ragged, cuts, fill, repeats_edge, axes); }
};

// What files say that their numbers mean. Two agree if they give no fact two values.
struct Meaning {
  std::map<std::string, std::string> facts;  // such as "units": "K"
  std::vector<std::string> columns;          // the names along the channel axis

  bool operator==(const Meaning&) const = default;
  bool empty() const { return facts.empty() && columns.empty(); }
  void serialize(auto& archive) { archive(facts, columns); }
};

// Negative indices count from the end.
struct FieldSpec {
  static constexpr std::int64_t kNoAxis = std::numeric_limits<std::int64_t>::min();

  // What is read.
  std::string name;
  std::string dataset;
  std::vector<std::string> files;  // empty: the stream's
  std::vector<std::string> members;
  bool stacks_members = false;       // they were given as a list
  std::vector<std::string> stacked;  // if `dataset` was given as a list, whose first it is
  std::int64_t axis = 0;
  std::optional<std::int64_t> part_axis;  // each index of which is a part
  std::string attribute;
  Per per = Per::kRow;
  std::shared_ptr<GivenValues> values;
  std::optional<Info> info;
  std::string of;
  // At most one each. One without a name was given as text.
  std::vector<FieldSpec> where;
  std::vector<FieldSpec> offsets;
  Padding padding;
  Decode decode = Decode::kUnsaid;
  std::optional<std::int64_t> channel_axis;
  std::vector<std::string> column_names;
  std::optional<std::vector<std::string>> classes;
  Meaning meaning;  // that the files must agree with
  Use use = Use::kValues;
  bool has_parent_without_classes = false;
  // Of a run that began before files' conventions were followed. It goes on as it began.
  bool is_of_first_edition = false;

  Steps steps;  // what is then done

  bool reads_files() const { return !values && !info; }
  bool has_values_by_row() const { return values && values->names.empty(); }
  bool awaits_statistics() const {
    return steps.get<Normalize>() && steps.get<Normalize>()->mean.empty();
  }
  bool treats_gaps_by(Missing treatment) const {
    return steps.get<Gaps>() && steps.get<Gaps>()->treatment == treatment;
  }

  void serialize(auto& archive) {
    archive(name, dataset, files, members, stacks_members, axis, decode, channel_axis, column_names,
            classes, meaning, use, has_parent_without_classes, is_of_first_edition, steps, stacked,
            part_axis, attribute, per, values, info, of, where, offsets, padding);
  }
};

// `value` is a dataset's path or an object. An object without "dataset" reads the one called
// `name`.
FieldSpec parse_field(const std::string& name, const JsonValue& value);
std::vector<FieldSpec> parse_fields(const JsonValue& value);
Json field_json(const FieldSpec& field);

// Where a key takes a field. Text gives one without a name, as it may be that of one of `fields`.
FieldSpec parse_reference(const JsonValue& value);
Json reference_json(const FieldSpec& reference);
const FieldSpec& field_meant_by(const FieldSpec& reference, std::span<const FieldSpec> fields);

// A path, a glob or a list of them.
std::vector<std::string> parse_files(const JsonValue& value);

}  // namespace stoker
