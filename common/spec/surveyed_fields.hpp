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
};

ChoosingFields choosing_fields(const StreamSpec& spec);

// A field without its steps, but for what they ask of values that are unpacked.
struct SurveyedField {
  FieldSpec keys;
  bool wants_doubles = false;
  bool wants_integers = false;

  void serialize(auto& archive) { archive(keys, wants_doubles, wants_integers); }
};

// All of a stream's keys that a survey depends on, so also the disk cache's key.
struct SurveyRequest {
  std::string directory;
  std::vector<std::string> files;
  std::vector<SurveyedField> delivered;  // empty: every numeric dataset
  std::vector<SurveyedField> choosing;
  std::optional<Sort> sort;
  bool joins_by_position = false;
  bool is_of_first_edition = false;
  bool takes_every_row = false;
  std::uint64_t memory_bytes = 0;

  void serialize(auto& archive) {
    archive(directory, files, delivered, choosing, sort, joins_by_position, is_of_first_edition,
            takes_every_row, memory_bytes);
  }
};

SurveyRequest survey_request(const StreamSpec& spec);

}  // namespace stoker
