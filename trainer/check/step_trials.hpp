// The trials of what a step does around its layers.
#pragma once

#include "trainer/check/trial.hpp"
#include "trainer/model/graph.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

// Batches of every type, from a page-locked ring and from elsewhere.
Outcomes try_uploads(Backend& backend);

// The losses with their gradients, the metrics, the regularisers and the search for bad values.
Outcomes try_scores(Backend& backend, const Graph& graph, const Objective& objective,
                    std::size_t batch);

// The adding up of gradients, and two updates.
Outcomes try_optimizer(Backend& backend, const Graph& graph, const OptimizerSettings& settings);

}  // namespace stoker::trainer
