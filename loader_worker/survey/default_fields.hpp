// The fields of a stream that names none: every dataset of plain numbers in its first part.
#pragma once

#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

struct DefaultFields {
  std::vector<SurveyedField> fields;
  std::vector<std::string> seen;  // every array of that part, sorted
  std::vector<std::string> warnings;
};

DefaultFields default_fields(const File& file, const SurveyRequest& request);

// The paths of a file's arrays, or of those in its part `home`.
std::vector<std::string> arrays_for_defaults(const File& file, const std::string& home);

// The warning for those that only later files or parts have.
std::string warning_of_later_arrays(std::vector<std::string> names);

}  // namespace stoker
