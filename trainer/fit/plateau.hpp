// Keras's ReduceLROnPlateau. It is a pure function of the history and the first rate, so a
// checkpoint need not save it.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "trainer/fit/monitor.hpp"

namespace stoker::trainer {

struct PlateauRule {
  Monitor monitor{.min_delta = 1e-4};
  double factor = 0.1;
  std::uint64_t patience = 10;
  std::uint64_t cooldown = 0;
  double min_lr = 0;

  struct State {
    float rate = 0;  // for the next epoch; Keras rounds it to float32 at each change
    std::optional<double> best;
    std::uint64_t waited = 0;
    std::uint64_t cooldown_left = 0;
    std::size_t reviewed = 0;
  };

  // `values` are the monitored score's. It goes on from a state that has reviewed the first ones.
  State review(std::span<const double> values, State state) const;
};

}  // namespace stoker::trainer
