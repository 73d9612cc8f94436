#include "tests/unit/trainer/small_networks.hpp"

#include <nlohmann/json.hpp>

namespace stoker::trainer {

const std::string_view kImageModel = R"({"class_name": "Sequential", "config": {"layers": [
  {"class_name": "InputLayer", "config": {"shape": [6, 5, 2]}},
  {"class_name": "Conv2D", "config": {"filters": 3, "kernel_size": [3, 2], "activation": "silu"}},
  {"class_name": "Conv2D", "config": {"filters": 2, "kernel_size": 3, "strides": 2, "padding": "same"}},
  {"class_name": "Softmax"},
  {"class_name": "Dense", "config": {"units": 2, "activation": "sigmoid"}}]}})";

const std::string_view kSequenceModel = R"({"class_name": "Sequential", "config": {"layers": [
  {"class_name": "InputLayer", "config": {"shape": [6, 5, 2]}},
  {"class_name": "Reshape", "config": {"target_shape": [4, -1]}},
  {"class_name": "Rescaling", "config": {"scale": 0.5}},
  {"class_name": "GRU", "config": {"units": 2, "return_sequences": true, "dropout": 0.25}},
  {"class_name": "BatchNormalization", "config": {"epsilon": 0.5, "momentum": 0.5}},
  {"class_name": "Bidirectional", "config": {"layer": {"class_name": "LSTM",
   "config": {"units": 2, "return_sequences": true}}}},
  {"class_name": "Softmax", "config": {"axis": 1}},
  {"class_name": "Dropout", "config": {"rate": 0.25}},
  {"class_name": "Dense", "config": {"units": 2, "kernel_regularizer": "l2"}}]}})";

KerasModel::KerasModel(std::string_view json)
    : architecture(
          parse_architecture(JsonValue(parse_json_text(json, "the model"), "model"), false)),
      built(build_model(architecture, *architecture.fixed_input_shapes())) {}

Network network_of(const Shape& sample, const std::function<Tensor(Trace&, Tensor)>& forward) {
  Graph graph;
  Trace first(graph, {}, false);
  const Tensor y = forward(first, graph.leaf({0}, Element::kFloat32, with_batch(2, sample)));
  return {first.parameters(),
          {{"x", sample}},
          {{"y", sample_shape(y)}},
          [=](Trace& trace, std::span<const Tensor> inputs) {
            return std::vector<Value>{{forward(trace, inputs.front())}};
          }};
}

Objective objective_of(ScoreKind loss, const OptimizerSettings& optimizer) {
  return {{OutputObjective{Measure{"loss", {loss}}}}, optimizer};
}

StepForm float_form(const Network& network, Purpose purpose, std::size_t samples) {
  return {purpose,
          samples,
          {{Element::kFloat32, network.inputs.front().shape},
           {Element::kFloat32, network.outputs.front().shape}}};
}

StepResult take_step(Learner& learner, const StepForm& form,
                     const std::vector<const void*>& arrays) {
  learner.start_step(form, arrays);
  return learner.finish_step();
}

}  // namespace stoker::trainer
