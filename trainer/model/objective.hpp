// What a model is trained for, and by which optimizer: Keras's `compile`.
#pragma once

#include <string>
#include <vector>

#include "trainer/device/score_kernels.hpp"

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

struct AdamSettings {
  double learning_rate = 0.001;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  double epsilon = 1e-7;
};

struct Objective {
  std::vector<OutputObjective> outputs;
  AdamSettings optimizer;
};

struct ScoreName {
  std::string name;
  bool higher_is_better;
};

// Keras's names for what a step measures: "loss"; each output's loss, if there are several; and
// then each output's metrics.
std::vector<ScoreName> score_names(const Objective& objective,
                                   const std::vector<std::string>& output_names);

ScoreFormula formula_for_width(const Measure& measure, std::size_t output_width);

}  // namespace stoker::trainer
