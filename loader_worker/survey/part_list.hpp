// Lists a stream's parts, and checks that every field has its rows where the others do.
#pragma once

#include "loader_worker/survey/agenda.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

// All the findings of a survey, by field and by group of files.
struct SortedFindings {
  SortedFindings(const Agenda& agenda, std::span<const Findings> all);

  std::vector<std::vector<PartOf>> parts;
  std::vector<std::vector<PartOf>> without_rows;
  std::vector<std::vector<Home>> homes;
  std::vector<std::uint32_t> group_of_field;
};

// Sets the survey's rows, parts, homes and series.
void list_parts(const Agenda& agenda, const SortedFindings& found, Survey& survey);

}  // namespace stoker
