// Writes what Keras reads.
#pragma once

#include <span>
#include <string>

#include "trainer/keras/built_model.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

// "optimizer", "loss", "loss_weights" and "metrics". A job file takes them in this form too.
Json compile_config_json(const Objective& objective, const Ports& outputs);

// The bytes of a .keras file: the model, compiled, with `weights` and the optimizer's state.
std::string make_keras_file(const Architecture& architecture, const BuiltModel& model,
                            const Objective& objective, const LearnedState& state,
                            std::span<const float> weights);

}  // namespace stoker::trainer
