// What a consumer and its workers tell each other through the brief and report segments. Both are
// always of one version, so the encoding is no stored format.
#pragma once

#include <cstdint>

#include "common/plan/identities.hpp"
#include "common/plan/plan.hpp"
#include "common/plan/survey.hpp"
#include "common/spec/surveyed_fields.hpp"

namespace stoker {

// The brief of a crew that surveys or inspects.
void write_request(int segment, const SurveyRequest& request);
SurveyRequest read_request(int segment);

// The brief of a crew that reads.
void write_plan(int segment, const Plan& plan);
Plan read_plan(int segment);
// Equal only for equal plans.
std::string encode_plan(const Plan& plan);

void write_survey(int segment, const Survey& survey);
Survey read_survey(int segment);

void write_identities(int segment, const Identities& identities);
Identities read_identities(int segment);

void write_json(int segment, const Json& json);
Json read_json(int segment);

}  // namespace stoker
