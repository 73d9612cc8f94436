// What a model is trained for, and by which optimizer: Keras's `compile`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "trainer/device/score_kernels.hpp"
#include "trainer/model/graph.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

struct Measure {
  std::string name;  // in the history, as the user wrote it
  ScoreFormula formula;
  // Plain "accuracy", which is binary accuracy if the output turns out to be one number.
  bool adapts_to_output = false;
};

struct OutputObjective {
  Measure loss;
  double weight = 1;
  std::vector<Measure> metrics;
};

struct Objective {
  std::vector<OutputObjective> outputs;
  OptimizerSettings optimizer;
  std::map<std::size_t, double> class_weights;  // of the one output's loss, in training
};

struct ScoreName {
  std::string name;
  bool higher_is_better;
};

// Keras's names for what a step measures: "loss"; each output's loss, if there are several; and
// then each output's metrics.
std::vector<ScoreName> score_names(const Objective& objective,
                                   const std::vector<std::string>& output_names);

// A step's tallies add up over batches, each weighted by its samples. There is one for each score,
// and after those come the counts of precision, recall and AUC. This turns their means into scores.
std::vector<double> scores_from_tallies(const Objective& objective, std::span<const double> means);

// A cross-entropy reads the logits behind its softmax or sigmoid, as Keras's does on TensorFlow. A
// probability that has rounded to 0 or 1 would pass no gradient.
std::optional<TensorId> logits_for(ScoreKind kind, const Graph& graph, std::size_t output);
// For each output, the tensor that its loss reads.
std::vector<TensorId> tensors_of_losses(const Objective& objective, const Graph& graph);

ScoreFormula formula_for_width(const Measure& measure, std::size_t output_width);

}  // namespace stoker::trainer
