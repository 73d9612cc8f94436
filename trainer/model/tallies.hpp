// What a step measures of its outputs.
#pragma once

#include "trainer/model/network.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

struct Scored {
  std::string name;
  Value output;
  Tensor target;
  std::optional<Tensor> weights;
};

// In the order that scores_from_tallies() reads. The first is the loss, with the `penalty`.
std::vector<Tensor> tally(const Objective& objective, const std::vector<Scored>& outputs,
                          Tensor penalty, bool is_training);

}  // namespace stoker::trainer
