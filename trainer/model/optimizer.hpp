// Keras's optimizers, over the one array in which a model's trainable weights lie.
#pragma once

#include <deque>

#include "trainer/graph/graph.hpp"
#include "trainer/model/optimizer_settings.hpp"
#include "trainer/model/parameters.hpp"

namespace stoker::trainer {

// Adds the graphs that turn the gradients into new weights: clipping, the update and constraints.
void write_update(std::deque<Graph>& graphs, const Parameters& parameters,
                  const OptimizerSettings& settings);

// Adam's, for the step that follows `iterations` others.
float adam_step_size(const OptimizerSettings& settings, float learning_rate,
                     std::uint64_t iterations);

// Which of the step's arrays has that slot.
std::size_t array_of_slot(std::string_view name);

}  // namespace stoker::trainer
