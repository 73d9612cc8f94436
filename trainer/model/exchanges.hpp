// When, within a step's first program, the ranks add up what.
#pragma once

#include <vector>

#include "trainer/graph/plan.hpp"
#include "trainer/model/parameters.hpp"
#include "trainer/model/step.hpp"

namespace stoker::trainer {

struct Exchange {
  std::size_t after_steps;
  Buffer buffer;    // float32, and all of it
  bool is_awaited;  // by the next step, and with it all exchanges so far
};

// Enough to fill a link, and few enough that most are done before the backward pass is.
inline constexpr std::size_t kBucketFloats = 1 << 21;

// In their order, which is the same for all the ranks. None for a batch that isn't shared.
//
// Gradients go in buckets of whole weights, each as soon as no step touches it any more. The scores
// go last, so when they have come, all has.
std::vector<Exchange> plan_exchanges(const Plan& plan, const Parameters& parameters,
                                     const StepForm& form, const StepGraphs& step,
                                     std::size_t ranks);

}  // namespace stoker::trainer
