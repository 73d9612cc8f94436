#include <algorithm>

#include "trainer/check/seeded_data.hpp"
#include "trainer/check/trials.hpp"
#include "trainer/model/learner.hpp"

namespace stoker::trainer {
namespace {

// The step's results, and after one that learns also the weights' changes and the optimizer's
// slots.
using Effects = std::vector<std::vector<float>>;

bool have_equal_bits(const std::vector<float>& plain, const std::vector<float>& replayed) {
  return std::ranges::equal(plain, replayed, {}, bits_of, bits_of);
}

// All that can be asked of a device on which two plain steps differ.
bool are_near_on_average(const std::vector<float>& plain, const std::vector<float>& replayed) {
  constexpr double kShare = 0.05;
  double size = 0;
  double error = 0;
  for (std::size_t i = 0; i < plain.size(); ++i) {
    if (!std::isfinite(plain[i])) continue;
    size += std::abs(plain[i]);
    error += std::abs(replayed[i] - plain[i]);
  }
  return error <= kShare * size;
}

}  // namespace

Capture try_capture(Backend& device, const Network& network, const Objective& objective,
                    const StepForm& form, LearnedState start) {
  const std::vector<DeviceArray> batch =
      seeded_batch(device, form, write_step(network, objective, form).checks);
  std::vector<const void*> arrays(batch.size());
  std::ranges::transform(batch, arrays.begin(), &DeviceArray::get);
  Learner learner(device, network, objective);
  // A factor of 1 for the two steps that are compared.
  const auto step = [&](float factor) {
    for (float& weight : start.weights) weight /= factor;
    start.iterations = static_cast<std::uint64_t>(factor);
    learner.load(start);
    for (float& weight : start.weights) weight *= factor;
    learner.set_learning_rate(objective.optimizer.learning_rate / factor);
    learner.start_step(form, arrays);
    Effects effects{learner.finish_step().values};
    if (form.purpose != Purpose::kLearn || factor != 1) return effects;
    LearnedState end = learner.save();
    std::ranges::transform(end.weights, start.weights, end.weights.begin(), std::minus());
    effects.push_back(std::move(end.weights));
    for (auto& [name, values] : end.slots) effects.push_back(std::move(values));
    return effects;
  };
  const Effects plain = step(1);
  step(2);
  if (!learner.replays()) return Capture::kRefused;
  const bool agrees = std::ranges::equal(
      plain, step(1), device.is_repeatable() ? have_equal_bits : are_near_on_average);
  return agrees ? Capture::kAgrees : Capture::kDiffers;
}

}  // namespace stoker::trainer
