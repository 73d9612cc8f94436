#include "trainer/keras/built_model.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// Keras files weights by a layer's class and its place among those of that class, not by its name.
std::vector<std::string> weight_groups(const std::vector<Layer>& layers) {
  std::map<std::string_view, std::size_t> seen;
  std::vector<std::string> groups;
  for (const Layer& layer : layers) {
    const std::size_t number = seen[layer.kind->stem]++;
    groups.push_back(fmt::format("layers/{}{}", layer.kind->stem,
                                 number == 0 ? "" : fmt::format("_{}", number)));
  }
  return groups;
}

// Enough samples to tell the batch from an axis of one.
constexpr std::uint64_t kOutlineSamples = 3;

class ModelTracer {
 public:
  ModelTracer(Architecture architecture, std::optional<Precision> precision)
      : model_(std::move(architecture)),
        groups_(weight_groups(model_.layers)),
        precision_(precision) {}

  // Calls `on_call` after each.
  std::vector<Value> trace(Trace& trace, std::span<const Tensor> inputs,
                           const std::function<void(const CallId&, Tensor)>& on_call = {}) const {
    std::map<CallId, Value> results;
    for (std::size_t i = 0; i < inputs.size(); ++i) results[model_.inputs.sources[i]] = {inputs[i]};
    for (const CallId& id : model_.schedule) {
      const Layer& layer = model_.layers[id.layer];
      if (!layer.is_input()) {
        trace.graph().enter({layer.subject(), products_of(id.layer)});
        LayerCall call{trace, groups_[id.layer], layer.trainable, trace.is_training()};
        for (const CallId& read : layer.calls[id.call]) call.values.push_back(results.at(read));
        convert_inputs(layer, call);
        results[id] = layer.recipe(call).values.front();
      }
      if (on_call) on_call(id, results.at(id).tensor);
    }
    std::vector<Value> outputs;
    for (const CallId& source : model_.outputs.sources) outputs.push_back(results.at(source));
    return outputs;
  }

  // Where the job asks for bfloat16, the outputs keep float32's digits, as Keras advises.
  Element products_of(std::size_t index) const {
    const Layer& layer = model_.layers[index];
    if (precision_) {
      const bool is_output = std::ranges::count(model_.outputs.sources, index, &CallId::layer) > 0;
      return precision_ == Precision::kMixedBfloat16 && !is_output ? Element::kBfloat16
                                                                   : Element::kFloat32;
    }
    if (layer.policy == "float32") return Element::kFloat32;
    if (layer.policy == "mixed_bfloat16") return Element::kBfloat16;
    const std::string category = fmt::format(R"(the dtype "{}")", layer.policy);
    throw Unimplemented(
        fmt::format(
            R"({} has {}, which the trainer does not compute in. Give the job a "precision", or train this model in Keras, fed by Loader.keras().)",
            layer.subject(), category),
        fmt::format("{} in {}", category, layer.subject()), category);
  }

 private:
  // Integers wrap around and round where the trainer's floats would not.
  static void convert_inputs(const Layer& layer, LayerCall& call) {
    const bool keeps = layer.kind->has(kKeepsIntegers);
    if (!keeps && !layer.kind->has(kConvertsIntegers) &&
        std::ranges::all_of(call.values,
                            [](const Value& in) { return is_integer(in.tensor.element()); })) {
      call.refuse(
          R"(would compute in its input's integers, and the trainer computes in float32. Put a Rescaling before it, or give the Input the dtype "float32".)");
    }
    for (Value& in : call.values) {
      const bool stays = is_integer(in.tensor.element())
                             ? keeps
                             : call.graph().scope().products == Element::kBfloat16;
      if (!stays) in.tensor = ops::as_float32(in.tensor);
    }
  }

  Architecture model_;
  std::vector<std::string> groups_;
  std::optional<Precision> precision_;
};

}  // namespace

BuiltModel build_model(const Architecture& architecture, std::span<const Shape> input_shapes,
                       std::optional<Precision> precision) {
  const auto tracer = std::make_shared<const ModelTracer>(architecture, precision);
  BuiltModel model{.precision = precision.value_or(Precision::kFloat32)};
  Network& network = model.network;
  network.forward = [tracer](Trace& trace, std::span<const Tensor> inputs) {
    return tracer->trace(trace, inputs);
  };

  Graph outline;
  Trace trace(outline, {}, true);
  std::vector<Tensor> inputs;
  for (const CallId& source : architecture.inputs.sources) {
    const bool is_float =
        dtype_kind(architecture.layers[source.layer].input_dtype) == NumberKind::kFloat;
    const Port& port = network.inputs.emplace_back(
        Port{architecture.inputs.names[inputs.size()], input_shapes[inputs.size()],
             is_float ? Element::kFloat32 : Element::kInt32});
    require_modest(port.shape);
    inputs.push_back(outline.leaf({}, port.element, with_batch(kOutlineSamples, port.shape)));
  }
  const std::vector<Value> outputs =
      tracer->trace(trace, inputs, [&](const CallId& id, Tensor result) {
        require_modest(model.sample_shapes[id] = sample_shape(result));
        model.layer_of_weight.resize(trace.parameters().weights.size(), id.layer);
        if (outline.scope().products == Element::kBfloat16)
          model.precision = Precision::kMixedBfloat16;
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
  std::ranges::stable_sort(model.saved_order, {}, [&](auto i) { return model.layer_of_weight[i]; });
  return model;
}

}  // namespace stoker::trainer
