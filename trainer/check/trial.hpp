// What the check's trials are made of: seeded operands, and results that can be compared.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// About the most that a trial takes, where it has the choice.
inline constexpr std::size_t kTrialFloats = 1 << 20;

struct Outcome {
  std::string name;  // "the output"
  std::vector<float> values;
  // A value is right if it is off by at most `tolerance` times the largest of the CPU's, or times
  // `least_scale` where terms may all but cancel.
  float tolerance = 1e-3F;
  float least_scale = 0;
  bool by_mean_error = false;  // for gradients in which a few values may rightly be far off
};

using Outcomes = std::vector<Outcome>;

// How the first wrong outcome differs, in words.
std::optional<std::string> first_difference(const Outcomes& on_cpu, const Outcomes& on_device);

// Evenly spread, and a function of `key`.
std::vector<float> noise(std::uint32_t key, std::size_t count, float least, float most);

// Fills `count` floats with `values`, over and over.
void repeat_into(Backend& backend, std::span<const float> values, float* array, std::size_t count);

// A trial's arrays on one back end.
class TrialArrays {
 public:
  explicit TrialArrays(Backend& backend) : backend_(backend) {}

  float* holding(std::span<const float> values) { return repeating(values, values.size()); }
  float* repeating(std::span<const float> values, std::size_t count);
  float* room_for(std::size_t count);  // full of NaN, which shows what isn't written
  std::vector<float> read(const float* array, std::size_t count);

 private:
  Backend& backend_;
  std::vector<DeviceArray> arrays_;
};

}  // namespace stoker::trainer
