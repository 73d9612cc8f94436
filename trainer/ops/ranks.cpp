#include "trainer/ops/ranks.hpp"

#include <algorithm>

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace ops {

bool spans_ranks(Tensor x, const Axes& axes) {
  return x.graph->share().is_shared() && std::ranges::count(axes, 0U) > 0;
}

Tensor sum_over_ranks(Tensor x) {
  if (!x.graph->share().is_shared()) return x;
  return x.graph->add(RankSum{}, {as_float32(x)}, Element::kFloat32, x.shape());
}

Tensor mean_over_ranks(Tensor own_mean) {
  return sum_over_ranks(own_mean * own_mean.graph->share().weight());
}

Tensor batch_sum(Tensor x, const Axes& axes) {
  const Tensor own = sum(x, axes);
  if (!spans_ranks(x, axes)) return own;
  return sum_over_ranks(own * (x.graph->share().own_samples > 0 ? 1 : 0));
}

}  // namespace ops

Pulls pull_back(const RankSum& /*sum*/, const Pull& pull) {
  return {ops::sum_over_ranks(pull.gradient)};
}

}  // namespace stoker::trainer
