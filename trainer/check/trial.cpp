#include "trainer/check/trial.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace stoker::trainer {
namespace {

std::optional<std::string> difference(const Outcome& due, std::span<const float> values) {
  float scale = due.least_scale;
  double total_size = 0;
  double total_error = 0;
  float worst_error = 0;
  std::size_t worst = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (!std::isfinite(due.values[i])) continue;
    const float error = std::isnan(values[i]) ? INFINITY : std::abs(values[i] - due.values[i]);
    scale = std::max(scale, std::abs(due.values[i]));
    total_size += std::abs(due.values[i]);
    total_error += error;
    if (error > worst_error) std::tie(worst_error, worst) = std::pair(error, i);
  }
  if (worst_error <= due.tolerance * scale) return std::nullopt;
  if (due.by_mean_error && total_error <= due.tolerance * total_size) return std::nullopt;
  return fmt::format("{} has {:.4g} where the CPU has {:.4g}", due.name, values[worst],
                     due.values[worst]);
}

}  // namespace

std::optional<std::string> first_difference(const Outcomes& on_cpu, const Outcomes& on_device) {
  require(on_cpu.size() == on_device.size(), "a trial has the same outcomes on each back end");
  for (std::size_t i = 0; i < on_cpu.size(); ++i) {
    require(on_cpu[i].values.size() == on_device[i].values.size(), "an outcome has one size");
    if (auto words = difference(on_cpu[i], on_device[i].values)) return words;
  }
  return std::nullopt;
}

std::vector<float> noise(std::uint32_t key, std::size_t count, float least, float most) {
  std::vector<float> values(count);
  const std::uint32_t start = scramble(key + 1);
  const float step = (most - least) * 0x1p-24F;
  for (std::size_t i = 0; i < count; ++i) {
    values[i] =
        least + step * static_cast<float>(scramble(start + static_cast<std::uint32_t>(i)) >> 8);
  }
  return values;
}

void repeat_into(Backend& backend, std::span<const float> values, float* array, std::size_t count) {
  backend.write(values, array);
  for (std::size_t filled = values.size(); filled < count; filled *= 2) {
    backend.run(Combine{std::min(filled, count - filled), 1, array, 0, nullptr, array + filled});
  }
}

float* TrialArrays::repeating(std::span<const float> values, std::size_t count) {
  float* array = arrays_.emplace_back(backend_.allocate(count)).get();
  repeat_into(backend_, values, array, count);
  return array;
}

float* TrialArrays::room_for(std::size_t count) {
  float* array = arrays_.emplace_back(backend_.allocate(count)).get();
  backend_.run(Fill{count, NAN, array});
  return array;
}

std::vector<float> TrialArrays::read(const float* array, std::size_t count) {
  std::vector<float> values(count);
  backend_.read(array, values);
  return values;
}

}  // namespace stoker::trainer
