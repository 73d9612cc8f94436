#include "trainer/ops/recurrence.hpp"

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {

Tensor ops::recur(Tensor x, const CellWeights& weights, CellKind cell, CellActivation activation) {
  const Shape& shape = x.shape();
  const Recurrence run{shape.at(1), shape[0],  shape.at(2), weights.recurrent_kernel.shape().at(0),
                       cell,        activation};
  require(weights.kernel.shape() == Shape{run.width, run.gate_floats()} &&
              weights.recurrent_kernel.shape() == Shape{run.units, run.gate_floats()} &&
              weights.bias.size() == run.bias_rows() * run.gate_floats(),
          "a cell's weights fit it");
  const Tensor states =
      x.graph->add(run, {as_float32(x), weights.kernel, weights.recurrent_kernel, weights.bias},
                   Element::kFloat32, {run.steps, run.samples, run.units});
  x.graph->add(Part{}, {states}, Element::kFloat32, {states.size(), run.gates() + 2});
  return states;
}

Pulls pull_back(const Recurrence& recurrence, const Pull& pull) {
  const Tensor y = pull.output;
  Graph& graph = *y.graph;
  Recurrence back = recurrence;
  back.is_gradient = true;
  back.wants_input = pull.wanted[0];
  back.wants_weights = pull.wanted[1] || pull.wanted[2] || pull.wanted[3];
  const Tensor to_input = graph.add(back,
                                    {y.input(0), y.input(1), y.input(2), y.input(3), y,
                                     ops::as_float32(pull.gradient), Tensor{&graph, y.id + 1}},
                                    Element::kFloat32, y.input(0).shape());
  Pulls pulls{to_input};
  for (const std::size_t i : {1, 2, 3}) {
    pulls.emplace_back(graph.add(Part{}, {to_input}, Element::kFloat32, y.input(i).shape()));
  }
  return pulls;
}

}  // namespace stoker::trainer
