// A step that is no MapKernel, laid out for a trial with any number of its samples.
#pragma once

#include <functional>
#include <string_view>

#include "trainer/graph/access.hpp"

namespace stoker::trainer {

struct TrialArray {
  Element element;
  Shape shape;                             // as it is stored; empty for a memo
  std::optional<std::size_t> sample_axis;  // a result that has none is a sum over the samples
  // Of an input: gives so many values, scaled so that the results stay near 1.
  std::function<std::vector<float>(std::size_t)> draw;
  std::string_view name;  // of a result that is compared
  Strides strides = dense_strides(shape);
  std::size_t offset = 0;  // in bytes, from an aligned address
};

struct TrialCall {
  Work work;
  std::vector<std::size_t> arrays;
  std::size_t inputs;
};

// A memo is the back end's own, so a gradient that reads one comes after its forward pass.
struct TrialSetup {
  std::vector<TrialArray> arrays;
  std::vector<TrialCall> calls;
};

// A matrix product's are its matrices, or else lie along its rows or its depth.
std::size_t samples_in(const Step& step);

// `distinct` of the samples are to differ.
TrialSetup set_up_trial(const Step& step, std::size_t samples, std::size_t distinct);

}  // namespace stoker::trainer
