#pragma once

#include <string_view>

#include "tests/unit/trainer/reference/evaluator.hpp"
#include "trainer/keras/built_model.hpp"
#include "trainer/model/learner.hpp"

namespace stoker::trainer {

// These have an input of (6, 5, 2) and an output of 8 values. The second has each layer that acts
// differently in training, and a recurrent one of each kind.
extern const std::string_view kImageModel;
extern const std::string_view kSequenceModel;

struct KerasModel {
  explicit KerasModel(std::string_view json);

  Architecture architecture;
  BuiltModel built;
};

// Of one input and one output.
Network network_of(const Shape& sample, const std::function<Tensor(Trace&, Tensor)>& forward);

Objective objective_of(ScoreKind loss, const OptimizerSettings& optimizer = {});

// For a network's one input and one target, as float32.
StepForm float_form(const Network& network, Purpose purpose, std::size_t samples);

StepResult take_step(Learner& learner, const StepForm& form,
                     const std::vector<const void*>& arrays);

template <typename Floats>
Doubles as_doubles(const Floats& values) {
  return {values.begin(), values.end()};
}

}  // namespace stoker::trainer
