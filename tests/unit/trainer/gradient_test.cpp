// Whole networks: the backward pass against finite differences of the forward pass.
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/fit/learner.hpp"
#include "trainer/keras/built_model.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kGradientSamples = 3;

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

// Each layer that acts differently in training, and a recurrent one of each kind.
constexpr std::string_view kSequences = R"({"class_name": "Sequential", "config": {"layers": [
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

Graph graph_of(std::string_view text) {
  const Json json = parse_json_text(text, "the model");
  const Architecture architecture = parse_architecture(JsonValue(json, "model"), false);
  return build_model(architecture, *architecture.fixed_input_shapes()).graph;
}

TEST_P(Conformance, NetworkGradientsMatchFiniteDifferences) {
  for (const std::string_view model : {kBranches, kImages, kSequences}) {
    const Graph graph = graph_of(model);
    Network network(*backend_, graph, kGradientSamples + 2);
    std::vector<const float*> inputs;
    std::vector<Floats> pulls;  // the loss is the outputs' dot product with these
    inputs.reserve(graph.inputs.size());
    pulls.reserve(graph.outputs.size());
    for (const Port& port : graph.inputs) {
      inputs.push_back(upload(random_floats(kGradientSamples * element_count(port.tensor.shape))));
    }
    for (const Port& port : graph.outputs) {
      pulls.push_back(random_floats(kGradientSamples * element_count(port.tensor.shape)));
    }
    const Floats weights = random_floats(graph.weight_floats);
    const auto loss_after = [&](std::size_t index, float change) {
      Floats changed = weights;
      changed[index] += change;
      backend_->write(changed, network.weights());
      network.forward(inputs, kGradientSamples, TrainingStep{});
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
    const Floats gradients = download(network.weight_gradients(), graph.trainable_floats);
    for (const Weight& weight : graph.weights) {
      if (!weight.trainable) continue;
      for (std::size_t i = weight.offset; i < weight.offset + element_count(weight.shape); ++i) {
        constexpr float kNudge = 0x1p-7F;
        const double slope = (loss_after(i, kNudge) - loss_after(i, -kNudge)) / (2 * kNudge);
        ASSERT_NEAR(gradients[i], slope, 3e-4 * (1 + std::abs(slope))) << weight.path;
      }
    }
  }
}

TEST_P(Conformance, ALearnerRepeatsItsStepsBitForBitFromASavedState) {
  const Graph graph = graph_of(kImages);
  const Objective objective{{{{"mse", {ScoreKind::kSquaredError}}}}, {.learning_rate = 0.05}};
  const Examples examples{
      {upload(random_floats(kGradientSamples * 60)), upload(Floats(kGradientSamples * 8, 0.9F))},
      kGradientSamples};
  const auto loss_after = [&](Learner& learner, int steps, bool learn = true) {
    double loss = 0;
    for (int step = 0; step < steps; ++step) {
      learner.start_step(examples, learn);
      loss = learner.finish_step().scores.at(0);
    }
    return loss;
  };
  Learner first(*backend_, graph, objective, kGradientSamples);
  first.load(LearnedState::starting_from(graph.initial_weights(0)));
  const double untrained = loss_after(first, 2, false);
  EXPECT_EQ(loss_after(first, 1), untrained);

  Learner second(*backend_, graph, objective, kGradientSamples);
  second.load(first.save());
  const double trained = loss_after(first, 40);
  EXPECT_LT(trained, untrained / 20);
  EXPECT_EQ(loss_after(second, 40), trained);
  EXPECT_EQ(second.save().weights, first.save().weights);
}

// Counts what would make a GPU's host wait.
class WatchedBackend final : public Backend {
 public:
  explicit WatchedBackend(Backend& real) : real_(real) {}

  std::string name() const override { return real_.name(); }
  std::string description() const override { return real_.description(); }
  bool computes_on_host() const override { return real_.computes_on_host(); }
  DeviceArray allocate(std::size_t floats) override { return waiting().allocate(floats); }
  void write(std::span<const float> values, float* to) override { waiting().write(values, to); }
  void read(const float* from, std::span<float> values) override { waiting().read(from, values); }
  std::unique_ptr<Uploader> uploader(std::span<std::byte> ring,
                                     std::span<const std::size_t> field_bytes) override {
    return waiting().uploader(ring, field_bytes);
  }
  void run(const Kernel& kernel) override { real_.run(kernel); }
  void sum(const SumKernel& kernel, float* total) override { real_.sum(kernel, total); }
  void sum_columns(const ColumnKernel& kernel, float* firsts, float* seconds) override {
    real_.sum_columns(kernel, firsts, seconds);
  }
  void multiply(const MatrixProduct& product, const float* a, const float* b, float* c) override {
    real_.multiply(product, a, b, c);
  }
  void copy_rows(const RowCopy& copy, const float* source, float* destination) override {
    real_.copy_rows(copy, source, destination);
  }
  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return waiting().convolution(shape);
  }
  std::unique_ptr<Pooling> pooling(const PoolingShape& shape) override {
    return waiting().pooling(shape);
  }
  std::unique_ptr<Normalization> normalization(const NormalizationShape& shape) override {
    return waiting().normalization(shape);
  }
  std::unique_ptr<Recurrence> recurrence(const RecurrenceShape& shape) override {
    return waiting().recurrence(shape);
  }

  int take_waits() { return std::exchange(waits_, 0); }

 private:
  Backend& waiting() {
    ++waits_;
    return real_;
  }

  Backend& real_;
  int waits_ = 0;
};

TEST_P(Conformance, AStepAllocatesNothingWaitsOnceAndRepeatsFromASavedState) {
  const Objective objective{
      {{{"mse", {ScoreKind::kSquaredError}}, 1, {{"auc", {ScoreKind::kAreaUnderCurve}}}}},
      {.kind = OptimizerSettings::Kind::kRmsProp,
       .clipping = OptimizerSettings::Clipping::kEachNorm,
       .clip_to = 0.1,
       .momentum = 0.5}};
  const Examples examples{
      {upload(random_floats(kGradientSamples * 60)), upload(random_floats(kGradientSamples * 8))},
      kGradientSamples};
  for (const std::string_view model : {kImages, kSequences}) {
    const Graph graph = graph_of(model);
    WatchedBackend watched(*backend_);
    const auto train = [&](const LearnedState& start, std::initializer_list<bool> learning) {
      Learner learner(watched, graph, objective, kGradientSamples, 7);
      learner.prepare(kGradientSamples, true);
      learner.load(start);
      watched.take_waits();
      for (const bool learn : learning) {
        learner.start_step(examples, learn);
        EXPECT_EQ(watched.take_waits(), 0);
        learner.finish_step();
        EXPECT_EQ(watched.take_waits(), 1);
      }
      return learner.save();
    };
    const auto start = LearnedState::starting_from(graph.initial_weights(0));
    const LearnedState unbroken = train(start, {true, true, true});
    const LearnedState resumed = train(train(start, {true, false}), {false, true, true});
    EXPECT_NE(unbroken.weights, start.weights);
    EXPECT_EQ(resumed.weights, unbroken.weights);
    EXPECT_EQ(resumed.slots, unbroken.slots);
  }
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
