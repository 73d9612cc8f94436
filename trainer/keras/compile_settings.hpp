// Reads "loss", "loss_weights", "metrics", "optimizer" and "class_weight", in the forms that
// Keras's `compile` and `fit` take.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/spec/json_reader.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

// What `job` doesn't say comes from `compiled`, a saved model's "compile_config".
Objective parse_objective(const JsonValue& job, const std::optional<JsonValue>& compiled,
                          const std::vector<std::string>& output_names);

// The items of a list, or the values of a map from `names`, in the order of `names`. A map may
// leave names out. `what` is "inputs" or "outputs".
std::vector<std::optional<JsonValue>> one_for_each(const JsonValue& value,
                                                   const std::vector<std::string>& names,
                                                   std::string_view what);

// Refuses every loss, metric and optimizer that is wrong in itself, whatever the model's outputs.
void review_objective(const JsonValue& job, const std::optional<JsonValue>& compiled);

}  // namespace stoker::trainer
