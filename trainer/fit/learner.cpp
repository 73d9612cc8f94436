#include "trainer/fit/learner.hpp"

namespace stoker::trainer {

Learner::Learner(Backend& backend, const Graph& graph, const Objective& objective,
                 std::size_t most_samples, std::uint64_t seed)
    : backend_(backend),
      graph_(graph),
      seed_(seed),
      scoreboard_(backend, graph, objective),
      network_(backend, graph, most_samples, tensors_of_losses(objective, graph)),
      optimizer_(backend, graph, objective.optimizer) {}

void Learner::prepare(std::size_t samples, bool learn) {
  learn ? network_.prepare_backward(samples) : network_.prepare(samples);
}

void Learner::load(const LearnedState& state) {
  backend_.write(state.weights, network_.weights());
  optimizer_.load(state);
}

LearnedState Learner::save() {
  LearnedState state{std::vector<float>(graph_.weight_floats)};
  backend_.read(network_.weights(), state.weights);
  optimizer_.save(state);
  return state;
}

void Learner::start_step(const Examples& examples, bool learn) {
  network_.forward(
      std::span(examples.arrays).first(graph_.inputs.size()), examples.samples,
      learn ? std::optional(TrainingStep{seed_, optimizer_.iterations()}) : std::nullopt);
  std::vector<Prediction> predictions(graph_.outputs.size());
  for (std::size_t i = 0; i < predictions.size(); ++i) {
    const auto& logits = graph_.tensors[graph_.outputs[i].tensor.id].logits;
    predictions[i] = {network_.output(i), logits ? network_.values(logits->id) : nullptr,
                      network_.output_gradient(i)};
  }
  scoreboard_.score(predictions, examples.arrays, examples.samples, learn);
  if (learn) network_.backward();
  scoreboard_.penalize(network_.weights(), learn ? network_.weight_gradients() : nullptr);
  if (learn) optimizer_.update(network_.weight_gradients(), network_.weights());
}

std::vector<std::vector<float>> Learner::predict(const Examples& examples) {
  network_.forward(std::span(examples.arrays).first(graph_.inputs.size()), examples.samples);
  std::vector<std::vector<float>> outputs(graph_.outputs.size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    outputs[i].resize(examples.samples * element_count(graph_.outputs[i].tensor.shape));
    backend_.read(network_.output(i), outputs[i]);
  }
  return outputs;
}

}  // namespace stoker::trainer
