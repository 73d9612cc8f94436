#include "trainer/check/step_trials.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "common/shm/segment.hpp"
#include "trainer/model/optimizer.hpp"
#include "trainer/model/scoreboard.hpp"

namespace stoker::trainer {
namespace {

// The model's ports and weights, with each weight cut to a size that shows all that it can.
Graph outline_of(const Graph& graph) {
  Graph outline{.tensors = graph.tensors, .inputs = graph.inputs, .outputs = graph.outputs};
  const std::size_t most = std::max<std::size_t>(kTrialFloats / graph.weights.size(), 1);
  for (const Weight& weight : graph.weights) {
    outline.add_weight(weight.path, {std::min<std::size_t>(element_count(weight.shape), most)}, {},
                       weight.trainable, weight.regularizer);
  }
  return outline;
}

std::vector<float> values_in(ValueRange range, std::uint32_t key, std::size_t count) {
  std::vector<float> values = noise(key, count, range.least < 0 ? -2 : 0, 2);
  if (range.least < 0) return values;
  for (float& value : values) value = std::round(value / 2 * range.most);
  return values;
}

}  // namespace

Outcomes try_uploads(Backend& backend) {
  constexpr std::size_t kValues = 10'000;
  constexpr std::size_t kBytes = kValues * sizeof(double);
  const Mapping ring(create_segment(kBytes).get());
  std::vector<std::byte> elsewhere(kBytes);
  for (std::size_t i = 0; i < kBytes; ++i) {
    // With these two bits fixed, the bytes are ordinary numbers in every type.
    const auto byte =
        static_cast<std::byte>((scramble(static_cast<std::uint32_t>(i)) & 0xBF) | 0x20);
    ring.bytes()[i] = elsewhere[kBytes - 1 - i] = byte;
  }

  TrialArrays arrays(backend);
  float* converted = arrays.room_for(kValues);
  const auto uploader = backend.uploader(ring.bytes(), std::array{kBytes});
  Outcomes outcomes;
  for (int kind = 0; kind <= static_cast<int>(ConvertToFloat::kLastKind); ++kind) {
    const auto dtype = static_cast<DType>(kind);
    const std::span<const std::byte> field = kind % 3 == 0 ? elsewhere : ring.bytes();
    uploader->upload(std::array{field});
    backend.run(ConvertToFloat{kValues, dtype, uploader->receive().front(), converted});
    outcomes.push_back(
        {fmt::format("a field of {}", dtype_name(dtype)), arrays.read(converted, kValues)});
  }
  return outcomes;
}

Outcomes try_scores(Backend& backend, const Graph& graph, const Objective& objective,
                    std::size_t batch) {
  const Graph outline = outline_of(graph);
  Scoreboard scoreboard(backend, outline, objective);
  std::size_t floats = 0;
  for (const auto* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) floats += element_count(port.tensor.shape);
  }
  const std::size_t samples = std::clamp<std::size_t>(kTrialFloats / floats, 1, batch);

  TrialArrays arrays(backend);
  std::uint32_t key = 0;
  std::vector<const float*> examples;
  for (std::size_t i = 0; i < graph.inputs.size() + graph.outputs.size(); ++i) {
    std::vector<float> values =
        values_in(scoreboard.valid_range(i), ++key, samples * scoreboard.sample_floats(i));
    if (i + 1 == graph.inputs.size()) values.back() = NAN;
    examples.push_back(arrays.holding(values));
  }
  std::vector<Prediction> predictions;
  for (const Port& port : graph.outputs) {
    const std::size_t count = samples * element_count(port.tensor.shape);
    const float* values = arrays.holding(noise(++key, count, 0.05F, 0.95F));
    predictions.push_back({values, values, arrays.room_for(count)});
  }
  float* gradients = arrays.holding(std::vector<float>(outline.trainable_floats));
  scoreboard.score(predictions, examples, samples, true);
  scoreboard.penalize(arrays.holding(noise(++key, outline.weight_floats, -1, 1)), gradients);

  const StepResult result = scoreboard.read();
  const float invalid = result.invalid_array ? static_cast<float>(*result.invalid_array) : -1;
  Outcomes outcomes{{"the number of the field with a NaN", {invalid}, 0}};
  for (const double score : result.scores) {
    outcomes.push_back(
        {outcomes.size() == 1 ? "the loss" : "a metric", {static_cast<float>(score)}});
  }
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const std::size_t count = samples * element_count(graph.outputs[i].tensor.shape);
    outcomes.push_back({fmt::format(R"(the gradient of "{}")", graph.outputs[i].name),
                        arrays.read(predictions[i].gradient, count)});
  }
  outcomes.push_back(
      {"a regulariser's gradient", arrays.read(gradients, outline.trainable_floats)});
  return outcomes;
}

Outcomes try_optimizer(Backend& backend, const Graph& graph, const OptimizerSettings& settings) {
  const Graph outline = outline_of(graph);
  const std::size_t count = outline.trainable_floats;
  // The usual rates change a weight by less than the tolerance.
  OptimizerSettings hasty = settings;
  hasty.learning_rate = 1;
  hasty.schedule.reset();
  Optimizer optimizer(backend, outline, hasty);

  TrialArrays arrays(backend);
  float* weights = arrays.holding(noise(0, count, -0.01F, 0.01F));
  for (const std::uint32_t key : {1, 3}) {
    float* gradients = arrays.holding(noise(key, count, -1, 1));
    backend.run(AddTo{count, arrays.holding(noise(key + 1, count, -1, 1)), gradients});
    optimizer.update(gradients, weights);
  }
  Outcomes outcomes{{"a weight", arrays.read(weights, count)}};
  LearnedState state;
  optimizer.save(state);
  for (auto& [name, values] : state.slots) {
    outcomes.push_back({fmt::format(R"(the slot "{}")", name), std::move(values)});
  }
  return outcomes;
}

}  // namespace stoker::trainer
