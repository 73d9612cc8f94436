#include "trainer/ops/softmax.hpp"

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace ops {

Tensor softmax(Tensor x, const Axes& axes) {
  const Tensor powers = exp(x - max(x, axes));
  const Tensor shares = powers * (1 / sum(powers, axes));
  return x.graph->add(Softmax{axes}, {shares, x}, shares.element(), x.shape());
}

Tensor log_softmax(Tensor x, const Axes& axes) {
  const Tensor lowered = x - stop_gradient(max(x, axes));
  return lowered - log(sum(exp(lowered), axes));
}

}  // namespace ops

Pulls pull_back(const Softmax& softmax, const Pull& pull) {
  const Tensor y = pull.output;
  return {std::nullopt, y * (pull.gradient - ops::sum(pull.gradient * y, softmax.axes))};
}

}  // namespace stoker::trainer
