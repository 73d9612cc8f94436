#include "trainer/ops/gather.hpp"

#include "trainer/ops/gradient_rules.hpp"
#include "trainer/ops/map.hpp"

namespace stoker::trainer {

Tensor ops::gather(Tensor table, Tensor ids) {
  const std::uint64_t rows = table.shape().at(0);
  Shape shape = ids.shape();
  shape.insert(shape.end(), table.shape().begin() + 1, table.shape().end());
  return table.graph->add(Gather{ids.size(), rows, table.size() / rows},
                          {as_float32(table), cast(ids, Element::kInt32)}, Element::kFloat32,
                          shape);
}

Pulls pull_back(const Gather& gather, const Pull& pull) {
  const Tensor y = pull.output;
  Gather back = gather;
  back.is_gradient = true;
  return {y.graph->add(back, {ops::as_float32(pull.gradient), y.input(1)}, Element::kFloat32,
                       y.input(0).shape())};
}

}  // namespace stoker::trainer
