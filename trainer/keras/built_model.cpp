#include "trainer/keras/built_model.hpp"

#include <algorithm>
#include <numeric>

#include "common/error.hpp"
#include "trainer/keras/model_tracer.hpp"

namespace stoker::trainer {
namespace {

// Enough samples to tell the batch from an axis of one.
constexpr std::uint64_t kOutlineSamples = 3;

}  // namespace

BuiltModel build_model(const Architecture& architecture, std::span<const Shape> input_shapes,
                       std::optional<Precision> precision) {
  BuiltModel model{.precision = precision.value_or(Precision::kFloat32)};
  Network& network = model.network;
  network.forward = [kept = std::make_shared<const Architecture>(architecture), precision](
                        Trace& trace, std::span<const Tensor> inputs) {
    return trace_model(*kept, precision, trace, inputs);
  };

  Graph outline;
  Trace trace(outline, {}, true);
  std::vector<Tensor> inputs;
  for (const ResultId& source : architecture.inputs.sources) {
    const bool is_float =
        dtype_kind(architecture.layers[source.layer].input_dtype) == NumberKind::kFloat;
    const Port& port = network.inputs.emplace_back(
        Port{architecture.inputs.names[inputs.size()], input_shapes[inputs.size()],
             is_float ? Element::kFloat32 : Element::kInt32});
    require_modest(port.shape);
    inputs.push_back(outline.leaf({}, port.element, with_batch(kOutlineSamples, port.shape)));
  }
  std::vector<std::size_t> ranks;  // by weight
  const std::vector<Value> outputs =
      trace_model(architecture, precision, trace, inputs, [&](const Layer& layer) {
        ranks.resize(trace.parameters().weights.size(), layer.rank);
        model.may_be_drawn.resize(ranks.size(), layer.draws_weights);
        if (outline.scope().products == Element::kBfloat16) {
          model.precision = Precision::kMixedBfloat16;
        }
      });
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Shape shape = sample_shape(outputs[i].tensor);
    network.outputs.push_back({architecture.outputs.names[i], shape.empty() ? Shape{1} : shape});
  }

  network.parameters = trace.parameters();
  if (network.parameters.trainable_floats == 0) {
    throw SpecError(
        R"(the model has no weights to train. Add a layer that has some, or set "trainable".)");
  }
  model.saved_order.resize(network.parameters.weights.size());
  std::iota(model.saved_order.begin(), model.saved_order.end(), 0);
  std::ranges::stable_sort(model.saved_order, {}, [&](auto i) { return ranks[i]; });
  return model;
}

}  // namespace stoker::trainer
