#include "trainer/check/layer_trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace stoker::trainer {
namespace {

constexpr std::size_t kSmallFloats = 4096;
constexpr std::size_t kLeastNormalizedRows = 16;
// Winograd's and Fourier's convolutions lose digits that plain sums keep.
constexpr float kLibraryTolerance = 1e-2F;

// As batch normalisation does.
bool mixes_samples(const Node& node) {
  return !node.updated.empty();
}

}  // namespace

LayerTrial::LayerTrial(const Graph& graph, const Node& node, std::size_t samples, bool learn,
                       std::vector<bool> wanted)
    : graph_(graph),
      node_(node),
      samples_(samples),
      learn_(learn),
      wanted_(std::move(wanted)),
      tolerance_(depends_on_batch_size(graph, node) ? kLibraryTolerance : Outcome().tolerance) {
  for (const TensorId id : node.inputs) inputs_.push_back(operand(id));
}

bool LayerTrial::depends_on_batch_size(const Graph& graph, const Node& node) {
  return mixes_samples(node) ||
         std::ranges::any_of(node.inputs, [&](TensorId id) { return graph.tensors[id].is_weight; });
}

std::size_t LayerTrial::samples_for(const Graph& graph, const Node& node, std::size_t batch) {
  const std::size_t floats = graph.tensors[node.output].size;
  if (!mixes_samples(node)) return std::min<std::size_t>(batch, floats > kSmallFloats ? 2 : 3);
  // A batch's statistics are those of a few samples only if it has each equally often.
  const std::size_t rows = floats / graph.tensors[node.updated.front()].size;
  for (std::size_t samples = 2; samples < batch; ++samples) {
    if (samples * rows < kLeastNormalizedRows) continue;
    if (batch % samples == 0) return samples;
    if (samples * floats > 4 * kTrialFloats && rows >= kLeastNormalizedRows) return 1;
  }
  return batch;
}

std::string LayerTrial::name() const {
  return fmt::format("the {} of {}", operation_name_, node_.layer);
}

Outcomes LayerTrial::run(Backend& backend, std::size_t batch) {
  const auto operation = node_.make_operation(backend, batch);
  operation_name_ = operation->name();
  if (!wanted_.empty()) operation->prepare_backward(wanted_);

  TrialArrays arrays(backend);
  Call call{.training = learn_ ? std::optional(TrainingStep{}) : std::nullopt,
            .output = arrays.room_for(batch * graph_.tensors[node_.output].size),
            .scratch = arrays.room_for(operation->scratch_floats())};
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    const Tensor& tensor = graph_.tensors[node_.inputs[i]];
    call.inputs.push_back(
        arrays.repeating(inputs_[i], tensor.size * (tensor.is_weight ? 1 : batch)));
  }
  for (const TensorId id : node_.updated) {
    call.updated.push_back(arrays.holding(noise(id, graph_.tensors[id].size, 0.5F, 1.5F)));
  }
  operation->forward(call);

  Outcomes outcomes{
      {"the output", both_ends(backend, call.output, node_.output, batch), tolerance_}};
  outcomes.push_back(stray_copies(backend, call.output, batch, outcomes.back()));
  for (std::size_t i = 0; i < call.updated.size(); ++i) {
    outcomes.push_back({"a moving statistic",
                        arrays.read(call.updated[i], graph_.tensors[node_.updated[i]].size)});
  }
  if (wanted_.empty()) return outcomes;

  // From here both have the CPU's output, so that a ReLU passes the same gradients.
  if (output_.empty())
    output_ = arrays.read(call.output, samples_ * graph_.tensors[node_.output].size);
  repeat_into(backend, output_, call.output, batch * graph_.tensors[node_.output].size);
  run_backward(backend, *operation, call, batch, outcomes);
  return outcomes;
}

// A sample's copies share its gradient, so the weights' gradients are those of the few samples.
void LayerTrial::run_backward(Backend& backend, Operation& operation, Call& call, std::size_t batch,
                              Outcomes& outcomes) {
  TrialArrays arrays(backend);
  std::vector<float> pull = operand(node_.output);
  scale_by_copies(pull, batch, -1);
  call.output_gradient = arrays.repeating(pull, batch * graph_.tensors[node_.output].size);
  for (std::size_t i = 0; i < wanted_.size(); ++i) {
    const Tensor& tensor = graph_.tensors[node_.inputs[i]];
    call.input_gradients.push_back(
        wanted_[i] ? arrays.room_for(tensor.size * (tensor.is_weight ? 1 : batch)) : nullptr);
  }
  operation.backward(call);

  for (std::size_t i = 0; i < wanted_.size(); ++i) {
    if (!wanted_[i]) continue;
    const Tensor& tensor = graph_.tensors[node_.inputs[i]];
    Outcome& outcome = outcomes.emplace_back(
        Outcome{.tolerance = tolerance_, .by_mean_error = operation.has_inner_corners()});
    if (tensor.is_weight) {
      outcome.name = "a weight's gradient";
      outcome.values = arrays.read(call.input_gradients[i], tensor.size);
      outcome.least_scale = 1;
    } else {
      outcome.name = "the input's gradient";
      outcome.values = both_ends(backend, call.input_gradients[i], node_.inputs[i], batch);
      outcome.least_scale = mixes_samples(node_) ? 0.1F : 0;
      const Outcome strays = stray_copies(backend, call.input_gradients[i], batch, outcome);
      for (const std::size_t end : {0, 1}) {
        const std::size_t floats = samples_ * tensor.size;
        scale_by_copies(std::span(outcome.values).subspan(end * floats, floats), batch, 1);
      }
      if (!outcome.by_mean_error) outcomes.push_back(strays);
    }
  }
}

// Weights are scaled so that a sum stays near 1, and a recurrence forgets its rounding.
std::vector<float> LayerTrial::operand(TensorId id) const {
  const Tensor& tensor = graph_.tensors[id];
  if (!tensor.is_weight) return noise(id, samples_ * tensor.size, -2, 2);
  const Weight& weight = *std::ranges::find(graph_.weights, id, &Weight::id);
  const std::size_t terms = tensor.size / weight.shape.back();
  const float most = 1 / std::sqrt(static_cast<float>(terms));
  return noise(id, tensor.size, -most, most);
}

// Each sample's first copy, and then each one's last.
std::vector<float> LayerTrial::both_ends(Backend& backend, const float* array, TensorId id,
                                         std::size_t batch) const {
  const std::size_t size = graph_.tensors[id].size;
  std::vector<float> values(2 * samples_ * size);
  const std::span first = std::span(values).first(samples_ * size);
  const std::span last = std::span(values).last(samples_ * size);
  backend.read(array, first);
  backend.read(array + (batch - samples_) * size, last);
  std::ranges::rotate(last, last.end() - static_cast<std::ptrdiff_t>(batch % samples_ * size));
  return values;
}

// What lies between the ends stays on the device, where each copy is compared with the one before.
Outcome LayerTrial::stray_copies(Backend& backend, const float* array, std::size_t batch,
                                 const Outcome& ends) const {
  Outcome strays{fmt::format("the count of unequal copies in {}", ends.name), {0}, 0};
  if (batch == samples_) return strays;
  float scale = ends.least_scale;
  for (const float value : ends.values) scale = std::max(scale, std::abs(value));
  const std::size_t period = ends.values.size() / 2;
  const std::size_t count = period / samples_ * batch - period;
  TrialArrays arrays(backend);
  float* differences = arrays.room_for(count);
  float* total = arrays.room_for(1);
  backend.run(Combine{count, 1, array, -1, array + period, differences});
  backend.sum(CountOutside{count, {-tolerance_ * scale, tolerance_ * scale}, differences}, total);
  strays.values = arrays.read(total, 1);
  return strays;
}

void LayerTrial::scale_by_copies(std::span<float> values, std::size_t batch, float power) const {
  const std::size_t size = values.size() / samples_;
  for (std::size_t sample = 0; sample < samples_; ++sample) {
    const std::size_t copies = (batch - sample - 1) / samples_ + 1;
    const float factor = std::pow(static_cast<float>(copies), power);
    for (float& value : values.subspan(sample * size, size)) value *= factor;
  }
}

}  // namespace stoker::trainer
