// Whole networks: the backward pass against finite differences of the forward pass.
#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/fit/learner.hpp"
#include "trainer/keras/built_model.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kSamples = 3;

// Smooth throughout, since a finite difference is wrong across a corner. It has a shared layer, a
// frozen one, branches that join, a tensor joined to itself, and an output that is read again.
constexpr std::string_view kBranches = R"({"class_name": "Functional", "config": {"layers": [
  {"class_name": "InputLayer", "name": "a", "config": {"shape": [9, 2]}},
  {"class_name": "InputLayer", "name": "b", "config": {"shape": [9, 2]}},
  {"class_name": "Conv1D", "name": "shared", "inbound_nodes": [[["a", 0, 0]], [["b", 0, 0]]],
   "config": {"filters": 3, "kernel_size": 2, "dilation_rate": 2, "padding": "causal", "activation": "tanh"}},
  {"class_name": "Concatenate", "name": "long", "config": {"axis": 1},
   "inbound_nodes": [[["shared", 0, 0], ["shared", 1, 0], ["shared", 0, 0]]]},
  {"class_name": "Dense", "name": "frozen", "inbound_nodes": [[["long", 0, 0]]],
   "config": {"units": 2, "trainable": false, "activation": "gelu"}},
  {"class_name": "AveragePooling1D", "name": "pool", "inbound_nodes": [[["frozen", 0, 0]]],
   "config": {"pool_size": 4, "padding": "same"}},
  {"class_name": "Flatten", "name": "flat", "inbound_nodes": [[["pool", 0, 0]]]},
  {"class_name": "GlobalAveragePooling1D", "name": "mean", "inbound_nodes": [[["long", 0, 0]]]},
  {"class_name": "Dense", "name": "first", "inbound_nodes": [[["flat", 0, 0]]],
   "config": {"units": 2, "use_bias": false}},
  {"class_name": "Concatenate", "name": "wide", "inbound_nodes": [[["first", 0, 0], ["mean", 0, 0]]]},
  {"class_name": "Dense", "name": "second", "inbound_nodes": [[["wide", 0, 0]]],
   "config": {"units": 4, "activation": "softmax"}}],
  "input_layers": [["a", 0, 0], ["b", 0, 0]],
  "output_layers": [["first", 0, 0], ["second", 0, 0], ["first", 0, 0]]}})";

constexpr std::string_view kImages = R"({"class_name": "Sequential", "config": {"layers": [
  {"class_name": "InputLayer", "config": {"shape": [6, 5, 2]}},
  {"class_name": "Conv2D", "config": {"filters": 3, "kernel_size": [3, 2], "activation": "silu"}},
  {"class_name": "Conv2D", "config": {"filters": 2, "kernel_size": 3, "strides": 2, "padding": "same"}},
  {"class_name": "Softmax"},
  {"class_name": "Dense", "config": {"units": 2, "activation": "sigmoid"}}]}})";

Graph graph_of(std::string_view text) {
  const Json json = parse_json_text(text, "the model");
  const Architecture architecture = parse_architecture(JsonValue(json, "model"), false);
  return build_model(architecture, *architecture.fixed_input_shapes()).graph;
}

TEST_P(Conformance, NetworkGradientsMatchFiniteDifferences) {
  for (const std::string_view model : {kBranches, kImages}) {
    const Graph graph = graph_of(model);
    Network network(*backend_, graph, kSamples + 2);
    std::vector<const float*> inputs;
    std::vector<Floats> pulls;  // the loss is the outputs' dot product with these
    inputs.reserve(graph.inputs.size());
    pulls.reserve(graph.outputs.size());
    for (const Port& port : graph.inputs) {
      inputs.push_back(upload(random_floats(kSamples * element_count(port.tensor.shape))));
    }
    for (const Port& port : graph.outputs) {
      pulls.push_back(random_floats(kSamples * element_count(port.tensor.shape)));
    }
    const Floats weights = random_floats(graph.weight_floats);
    const auto loss_after = [&](std::size_t index, float change) {
      Floats changed = weights;
      changed[index] += change;
      backend_->write(changed, network.weights());
      network.forward(inputs, kSamples);
      double loss = 0;
      for (std::size_t i = 0; i < pulls.size(); ++i) {
        const Floats output = download(network.output(i), pulls[i].size());
        for (std::size_t j = 0; j < output.size(); ++j) loss += double{output[j]} * pulls[i][j];
      }
      return loss;
    };

    for (int pass = 0; pass < 2; ++pass) {  // the second must not add to the first
      loss_after(0, 0);
      for (std::size_t i = 0; i < pulls.size(); ++i)
        backend_->write(pulls[i], network.output_gradient(i));
      network.backward();
    }
    const Floats gradients = download(network.weight_gradients(), graph.weight_floats);
    for (const Weight& weight : graph.weights) {
      for (std::size_t i = weight.offset; i < weight.offset + element_count(weight.shape); ++i) {
        constexpr float kStep = 0x1p-7F;
        const double slope = (loss_after(i, kStep) - loss_after(i, -kStep)) / (2 * kStep);
        ASSERT_NEAR(gradients[i], weight.trainable ? slope : 0, 3e-4 * (1 + std::abs(slope)))
            << weight.path;
      }
    }
  }
}

TEST_P(Conformance, ALearnerRepeatsItsStepsBitForBitFromASavedState) {
  const Graph graph = graph_of(kImages);
  const Objective objective{{{{"mse", {ScoreKind::kSquaredError}}}}, {.learning_rate = 0.05}};
  const Examples examples{
      {upload(random_floats(kSamples * 60)), upload(Floats(kSamples * 8, 0.9F))}, kSamples};
  const auto loss_after = [&](Learner& learner, int steps, bool learn = true) {
    double loss = 0;
    for (int step = 0; step < steps; ++step) {
      learner.start_step(examples, learn);
      loss = learner.finish_step().scores.at(0);
    }
    return loss;
  };
  Learner first(*backend_, graph, objective, kSamples);
  first.load(LearnedState::starting_from(graph.initial_weights(0)));
  const double untrained = loss_after(first, 2, false);
  EXPECT_EQ(loss_after(first, 1), untrained);

  Learner second(*backend_, graph, objective, kSamples);
  second.load(first.save());
  const double trained = loss_after(first, 40);
  EXPECT_LT(trained, untrained / 20);
  EXPECT_EQ(loss_after(second, 40), trained);
  EXPECT_EQ(second.save().weights, first.save().weights);
}

TEST(GradientPlan, ReusesBuffersAlongAChain) {
  std::string model = R"({"class_name": "Sequential", "config": {"layers": [
      {"class_name": "InputLayer", "config": {"shape": [8]}})";
  for (int i = 0; i < 20; ++i) model += R"(, {"class_name": "Dense", "config": {"units": 8}})";
  EXPECT_EQ(plan_gradients(graph_of(model + "]}}"), 4).buffer_floats,
            (std::vector<std::size_t>{32, 32}));
}

}  // namespace
}  // namespace stoker::trainer
