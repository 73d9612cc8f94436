#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "common/spec/stream_spec.hpp"

namespace stoker {

// The fields that choose a stream's samples and are not delivered. A survey lists them after the
// delivered ones, in this order.
struct ChoosingFields {
  std::vector<FieldSpec> fields;
  std::optional<std::size_t> row_mask;  // places in `fields`
  std::optional<std::size_t> group;
  std::optional<std::size_t> sample_by;
  std::optional<std::size_t> foreground;
};

ChoosingFields choosing_fields(const StreamSpec& spec);

// A field without its steps, but for what they ask of values that are unpacked.
struct SurveyedField {
  FieldSpec keys;
  bool wants_doubles = false;
  bool wants_integers = false;

  bool is_whole = false;                   // each array is one row
  bool rows_are_parts = false;             // along `keys.axis`
  bool may_differ = false;                 // in the shapes of its rows
  std::optional<std::int64_t> patch_axis;  // among the array's

  // One that serves another field, which comes so many places before it.
  enum class Service : std::uint8_t { kNone, kLayer, kWhere };
  Service service = Service::kNone;
  std::uint32_t places_after_owner = 0;

  // Whether it has rows of its own, by which the stream's are counted.
  bool has_rows() const {
    return keys.reads_files() && keys.per == Per::kRow &&
           (keys.attribute.empty() || keys.dataset.find('*') != std::string::npos);
  }
  void serialize(auto& archive) {
    archive(keys, wants_doubles, wants_integers, is_whole, rows_are_parts, may_differ, patch_axis,
            service, places_after_owner);
  }
};

SurveyedField surveyed_field(FieldSpec field, const std::optional<Patch>& patch);

// All of a stream's keys that a survey depends on, so also the disk cache's key.
struct SurveyRequest {
  std::string directory;
  std::vector<std::string> files;
  std::vector<SurveyedField> delivered;  // empty: every numeric dataset
  std::vector<SurveyedField> choosing;
  std::vector<SurveyedField> serving;
  PartNames parts;
  std::optional<Patch> patch;
  std::optional<Sort> sort;
  bool relies_on_order = false;  // of files, parts and matches
  bool runs_across_parts = false;
  bool joins_by_position = false;
  bool is_of_first_edition = false;
  bool takes_every_row = false;
  std::uint64_t memory_bytes = 0;

  void serialize(auto& archive) {
    archive(directory, files, delivered, choosing, serving, parts, patch, sort, relies_on_order,
            runs_across_parts, joins_by_position, is_of_first_edition, takes_every_row,
            memory_bytes);
  }
};

SurveyRequest survey_request(const StreamSpec& spec);

}  // namespace stoker
