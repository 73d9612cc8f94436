// Reads how long each row of a list is: from offsets, or from the places of variable-length values.
#pragma once

#include "loader_worker/survey/findings.hpp"
#include "loader_worker/survey/slices.hpp"

namespace stoker {

// Sets the part's lengths, and returns the entries that its rows take of a flat array's.
RowRange read_offsets(const File& file, const std::string& path, const FieldSpec& keys,
                      std::uint64_t entries, const SurveyRequest& request, FoundPart& part);
RowRange take_given_offsets(const Values& offsets, const std::string& subject,
                            std::uint64_t entries, FoundPart& part);

// Sets the part's lengths and objects.
void locate_rows_in_heap(const File& file, Interpreted& array, const SurveyRequest& request,
                         FoundPart& part);

// Leaves of an array's slices only those rows.
void keep_rows(RowRange rows, std::vector<FoundSlice>& slices);

}  // namespace stoker
