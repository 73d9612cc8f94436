// The groups and datasets of a file that `parts` names, and fields' paths within them.
#pragma once

#include <span>
#include "common/spec/surveyed_fields.hpp"
#include "loader_worker/array/format.hpp"

namespace stoker {

inline bool is_in_home(const std::string& path, const PartNames& parts) {
  return !parts.empty() && !path.starts_with('/');
}
// What is one value a part is found for each, even if it lies at the root.
bool is_for_each_home(const SurveyedField& field, const PartNames& parts);
std::string path_in_home(const std::string& home, const std::string& path);

// What errands share out: the names that the first star matches, or those that are listed.
std::vector<std::string> first_names_of_homes(const File& file, const SurveyRequest& request);
// The paths and the nodes' keys for some of those, in order.
using FoundHomes = std::vector<std::pair<std::string, std::uint64_t>>;
FoundHomes find_homes(const File& file, std::span<const std::string> names,
                      const SurveyRequest& request);

// Relative to it, and sorted; "." if it is one itself.
std::vector<std::string> arrays_in_home(const File& file, const std::string& home);

}  // namespace stoker
