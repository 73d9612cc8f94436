#include "trainer/fit/plateau.hpp"

#include <algorithm>

namespace stoker::trainer {

PlateauRule::State PlateauRule::review(std::span<const double> values, State state) const {
  for (const double value : values.subspan(state.reviewed)) {
    if (state.cooldown_left > 0) --state.cooldown_left;
    if (!state.best || monitor.improves(value, *state.best)) {
      state.best = value;
      state.waited = 0;
    } else if (state.cooldown_left == 0 && ++state.waited >= patience &&
               state.rate > static_cast<float>(min_lr)) {
      state.rate = static_cast<float>(std::max(static_cast<double>(state.rate) * factor, min_lr));
      state.cooldown_left = cooldown;
      state.waited = 0;
    }
  }
  state.reviewed = values.size();
  return state;
}

}  // namespace stoker::trainer
