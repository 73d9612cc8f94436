// Keras's learning-rate schedules.
#pragma once

#include "common/spec/json_reader.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

LearningRateSchedule parse_schedule(const JsonValue& value);

}  // namespace stoker::trainer
