#pragma once

#include "loader_worker/survey/agenda.hpp"
#include "loader_worker/survey/findings.hpp"

namespace stoker {

Findings run_errand(const Agenda& agenda, const Errand& errand, Store& store, Format& format);

// Of a field's parts, counted from 1, ever fewer are looked into.
bool is_sampled(std::uint64_t number);

// A hash of a few kilobytes of an array's stored bytes. Copies of the file give the same.
std::uint64_t sample_of_content(Interpreted& array);

// What is found is held three times over as it is merged.
void require_room_for_findings(std::uint64_t bytes, const SurveyRequest& request);

}  // namespace stoker
