// An optimizer, as Keras names and saves it.
#pragma once

#include <string>

#include "common/spec/json_reader.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

OptimizerSettings parse_optimizer(const JsonValue& value);
Json optimizer_json(const OptimizerSettings& settings);

// Such as "SGD with momentum". Optimizers that are equal in this can take over each other's state.
std::string optimizer_state_text(const OptimizerSettings& settings);

}  // namespace stoker::trainer
