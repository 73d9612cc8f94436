// What reaches across a batch that ranks share. For a whole batch these add nothing to a graph.
//
// Each rank's loss is its part of the batch's, so the gradients of the ranks add up.
#pragma once

#include "trainer/ops/views.hpp"

namespace stoker::trainer::ops {

// True if those axes of `x` run on into other ranks.
bool spans_ranks(Tensor x, const Axes& axes);

// Of every rank, even one that has no sample of its own.
Tensor sum_over_ranks(Tensor x);
// The whole batch's mean, from each rank's mean over its own samples.
Tensor mean_over_ranks(Tensor own_mean);
// As sum(), but along the batch's axis it takes in the other ranks' samples.
Tensor batch_sum(Tensor x, const Axes& axes);

}  // namespace stoker::trainer::ops
