#include "trainer/fit/early_stopping.hpp"

namespace stoker::trainer {

EarlyStopping::Verdict EarlyStopping::review(std::span<const double> values,
                                             Verdict verdict) const {
  for (; verdict.reviewed < values.size(); ++verdict.reviewed) {
    const std::uint64_t epoch = monitor.measured.epoch_of(verdict.reviewed) - 1;
    if (epoch < start_from_epoch) continue;
    const double value = values[verdict.reviewed];
    ++verdict.waited;
    const bool is_best = !verdict.best_epoch || monitor.improves(value, verdict.best);
    if (is_best) {
      verdict.best_epoch = epoch;
      verdict.best = value;
      if (!baseline || monitor.improves(value, *baseline)) verdict.waited = 0;
    }
    verdict.stop = !is_best && verdict.waited >= patience;
  }
  return verdict;
}

}  // namespace stoker::trainer
