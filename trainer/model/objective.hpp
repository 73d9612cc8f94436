// What a model is trained for, and by which optimizer: Keras's `compile`.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "trainer/model/optimizer_settings.hpp"
#include "trainer/model/score_formula.hpp"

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
  bool has_sample_weights = false;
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

// A step's tallies add up over batches, each weighted by its samples. There is one for each score.
// After those come the counts of precision, recall and AUC and, if an output has a mask, the share
// of each metric's terms that count. This turns their means into scores.
std::vector<double> scores_from_tallies(const Objective& objective, std::span<const double> means);

ScoreFormula formula_for_width(const Measure& measure, std::size_t output_width);

}  // namespace stoker::trainer
