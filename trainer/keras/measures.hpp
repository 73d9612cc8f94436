// One loss or metric, as Keras names and saves it.
#pragma once

#include "common/spec/json_reader.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

Measure parse_loss(const JsonValue& value);
// `loss` is that of the same output, and tells what its targets are.
Measure parse_metric(const JsonValue& value, const Measure& loss);

// Says only what isn't the default, so that a checkpoint's identity outlives new options.
Json measure_json(const Measure& measure, bool is_loss);

// Refuses a metric that would be wrong beside any loss.
void review_metric(const JsonValue& value);

}  // namespace stoker::trainer
