// Keras's initializers: the same distributions, though not the same draws.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "common/spec/dtype.hpp"

namespace stoker::trainer {

struct Initializer {
  enum class Distribution : std::uint8_t {
    kConstant,
    kUniform,
    kNormal,
    kTruncatedNormal,
    kOrthogonal,
    kIdentity
  };
  enum class Fan : std::uint8_t { kIn, kOut, kAverage };

  Distribution distribution = Distribution::kConstant;
  double centre = 0;
  double spread = 0;  // half a uniform's range, a normal's deviation before truncation, or a gain
  std::optional<Fan> fan;             // if set, the spread is divided by its square root
  std::optional<std::uint64_t> seed;  // its own, in place of the job's
  bool opens_forget_gate = false;     // an LSTM's bias, with ones for its second quarter

  // Draws with a variance of `scale` / fan.
  static Initializer variance_scaling(double scale, Fan fan, Distribution distribution);
};

// A pure function of its arguments. `number` tells apart the weights of one model.
void initialize(const Initializer& initializer, const Shape& shape, std::uint64_t seed,
                std::uint64_t number, std::span<float> values);

}  // namespace stoker::trainer
