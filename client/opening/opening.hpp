#pragma once

#include "client/link/crew.hpp"
#include "client/opening/sample_choice.hpp"
#include "common/plan/plan.hpp"

namespace stoker {

// All that a stream settles before its first batch.
struct Opening {
  StreamSpec spec;  // with its fields listed, and their statistics
  Survey survey;
  SampleChoice choice;
  Plan plan;
};

enum class Measuring : bool { kSkip, kDo };

// Surveys the files, chooses the samples, measures and plans. The crew has just been started on
// `spec`.
Opening open_stream(Crew& crew, StreamSpec spec, Measuring measuring);

// Starts one worker, briefed to survey or inspect.
void start_surveying(Crew& crew, const StreamSpec& spec);
Survey run_survey(Crew& crew, const StreamSpec& spec);

}  // namespace stoker
