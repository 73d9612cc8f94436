#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace stoker::trainer {

// The arrays that an optimizer may keep beside the weights. Checkpoints have these names.
inline constexpr const char* kMomenta = "momenta";
inline constexpr const char* kVelocities = "velocities";
inline constexpr const char* kPeakVelocities = "peak_velocities";
inline constexpr const char* kAverageGradients = "average_gradients";
inline constexpr std::array kOptimizerSlots{kMomenta, kVelocities, kPeakVelocities,
                                            kAverageGradients};

struct LearningRateSchedule {
  std::function<double(double steps_taken)> rate_after;
  std::string json;  // as Keras saves it
};

// With Keras's names and defaults. Each kind reads only its own.
struct OptimizerSettings {
  enum class Kind : std::uint8_t { kSgd, kRmsProp, kAdam, kAdamW };
  enum class Clipping : std::uint8_t { kNone, kEachNorm, kGlobalNorm, kValue };

  Kind kind = Kind::kAdam;
  double learning_rate = 0.001;
  std::optional<LearningRateSchedule> schedule;  // in its place
  double weight_decay = 0;
  Clipping clipping = Clipping::kNone;
  double clip_to = 0;

  double momentum = 0;
  bool nesterov = false;
  double rho = 0.9;
  bool centered = false;
  double beta_1 = 0.9;
  double beta_2 = 0.999;
  bool amsgrad = false;
  double epsilon = 1e-7;

  bool is_adam() const { return kind == Kind::kAdam || kind == Kind::kAdamW; }

  // The slots that it needs, in Keras's order.
  std::vector<std::string> slots() const;
};

}  // namespace stoker::trainer
