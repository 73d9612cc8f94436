// Writes one step of training, scoring or predicting as graphs.
#pragma once

#include <cfloat>
#include <deque>

#include "trainer/model/network.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

enum class Purpose : std::uint8_t { kLearn, kScore, kPredict };

// One of a batch's arrays, as its field has it. They are the model's inputs and, unless it only
// predicts, each output's target and then the sample weights of the outputs that have them.
struct ArrayForm {
  Element element;
  Shape shape;  // of a sample

  auto operator<=>(const ArrayForm&) const = default;
};

struct StepForm {
  Purpose purpose;
  std::size_t samples;  // that this rank computes with
  std::vector<ArrayForm> arrays;
  BatchShare share;

  auto operator<=>(const StepForm&) const = default;
};

// By default every finite float.
struct ValueRange {
  double least = -FLT_MAX;
  double most = FLT_MAX;
  bool whole = false;
  std::optional<double> exception;  // a whole number that is allowed too

  bool holds(double value) const {
    if (value == exception) return true;
    return value >= least && value <= most && (!whole || value == std::floor(value));
  }
};

// What a step makes sure of.
struct ValueCheck {
  std::optional<std::size_t> array;  // unless the model has worked the values out
  ValueRange range;
  std::string layer;            // that reads them as ids, if one does
  bool are_magnitudes = false;  // see IndexUse
};

// Its results are a float for each check, which is 0 if that holds. Then come the tallies (see
// scores_from_tallies()), or each output's values. Of a shared batch the checks are this rank's,
// and are followed by their total. That and the tallies are yet to be added up over the ranks, as
// are the gradients that the first graph leaves.
struct StepGraphs {
  std::deque<Graph> graphs;  // to run in turn
  std::vector<ValueCheck> checks;
  std::size_t result_floats = 0;
  std::vector<std::optional<std::uint64_t>> seeds;  // of each random key, if it has its own
};

// Refuses class weights and sample weights that don't fit the model.
StepGraphs write_step(const Network& network, const Objective& objective, const StepForm& form);

}  // namespace stoker::trainer
