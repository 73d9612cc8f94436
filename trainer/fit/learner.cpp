#include "trainer/fit/learner.hpp"

#include <cmath>

namespace stoker::trainer {
namespace {

ValueRange target_range(ScoreKind loss, std::size_t classes) {
  if (takes_class_numbers(loss)) return {0, static_cast<float>(classes - 1), true};
  if (loss == ScoreKind::kBinaryCrossentropy || loss == ScoreKind::kCategoricalCrossentropy) {
    return {0, 1};
  }
  return {};
}

}  // namespace

Learner::Learner(Backend& backend, const Graph& graph, const Objective& objective,
                 std::size_t most_samples)
    : backend_(backend),
      graph_(graph),
      objective_(objective),
      network_(backend, graph, most_samples),
      totals_(nullptr, nullptr),
      momenta_(backend.allocate(graph.weight_floats)),
      velocities_(backend.allocate(graph.weight_floats)) {
  for (const Port& input : graph.inputs) checks_.push_back({element_count(input.tensor.shape), {}});
  const auto add_score = [&](std::size_t output, const Measure& measure) {
    const Shape& shape = graph.outputs[output].tensor.shape;
    const std::size_t width = shape.back();
    return scores_.emplace_back(
        Score{output, formula_for_width(measure, width), element_count(shape) / width, width});
  };
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const Score loss = add_score(i, objective.outputs[i].loss);
    const std::size_t row_floats = takes_class_numbers(loss.formula.kind) ? 1 : loss.width;
    checks_.push_back({loss.sample_rows * row_floats, target_range(loss.formula.kind, loss.width)});
  }
  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    for (const Measure& metric : objective.outputs[i].metrics) add_score(i, metric);
  }
  totals_ = backend.allocate(checks_.size() + scores_.size());
}

void Learner::load(const LearnedState& state) {
  backend_.write(state.weights, network_.weights());
  backend_.write(state.momenta, momenta_.get());
  backend_.write(state.velocities, velocities_.get());
  iterations_ = state.iterations;
}

LearnedState Learner::save() {
  const auto read = [&](const float* source) {
    std::vector<float> values(graph_.weight_floats);
    backend_.read(source, values);
    return values;
  };
  return {read(network_.weights()), read(momenta_.get()), read(velocities_.get()), iterations_};
}

void Learner::start_step(const Examples& examples, bool learn) {
  samples_ = examples.samples;
  float* total = totals_.get();
  // A NaN needn't reach the loss: a ReLU or a maximum can swallow it.
  for (std::size_t i = 0; i < checks_.size(); ++i) {
    backend_.sum(
        CountOutside{samples_ * checks_[i].sample_floats, checks_[i].range, examples.arrays[i]},
        total++);
  }
  const std::size_t inputs = graph_.inputs.size();
  network_.forward(std::span(examples.arrays).first(inputs), samples_);
  for (std::size_t i = 0; i < scores_.size(); ++i) {
    const Score& score = scores_[i];
    ScoreRows rows{samples_ * score.sample_rows, score.width, score.formula,
                   network_.output(score.output), examples.arrays[inputs + score.output]};
    if (learn && i < graph_.outputs.size()) {
      rows.gradient = network_.output_gradient(i);
      rows.gradient_scale =
          static_cast<float>(objective_.outputs[i].weight / static_cast<double>(rows.count));
    }
    backend_.sum(rows, total++);
  }
  if (!learn) return;
  network_.backward();
  update_weights();
}

StepResult Learner::finish_step() {
  std::vector<float> totals(checks_.size() + scores_.size());
  backend_.read(totals_.get(), totals);
  StepResult result{{0}, std::nullopt};
  for (std::size_t i = checks_.size(); i-- > 0;) {
    if (totals[i] != 0) result.invalid_array = i;
  }
  const std::size_t outputs = graph_.outputs.size();
  for (std::size_t i = 0; i < scores_.size(); ++i) {
    const double mean =
        totals[checks_.size() + i] / static_cast<double>(samples_ * scores_[i].sample_rows);
    if (i < outputs) result.scores.front() += objective_.outputs[i].weight * mean;
    if (i >= outputs || outputs > 1) result.scores.push_back(mean);
  }
  return result;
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

void Learner::update_weights() {
  const AdamSettings& adam = objective_.optimizer;
  // In float32, as Keras has it: 1 - beta^step loses digits, and in double it would lose others.
  const auto step = static_cast<float>(++iterations_);
  const float step_size = static_cast<float>(adam.learning_rate) *
                          std::sqrt(1 - std::pow(static_cast<float>(adam.beta_2), step)) /
                          (1 - std::pow(static_cast<float>(adam.beta_1), step));
  backend_.run(AdamUpdate{graph_.weight_floats, step_size, static_cast<float>(1 - adam.beta_1),
                          static_cast<float>(1 - adam.beta_2), static_cast<float>(adam.epsilon),
                          network_.weight_gradients(), momenta_.get(), velocities_.get(),
                          network_.weights()});
}

}  // namespace stoker::trainer
