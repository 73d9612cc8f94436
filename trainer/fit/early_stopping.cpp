#include "trainer/fit/early_stopping.hpp"

#include <algorithm>

namespace stoker::trainer {

EarlyStopping::Verdict EarlyStopping::review(std::span<const double> values,
                                             Verdict verdict) const {
  const auto improves = [&](double value, double on) {
    return higher_is_better ? value - min_delta > on : value + min_delta < on;
  };
  std::uint64_t& waited = verdict.waited;
  for (std::size_t epoch = std::max(start_from_epoch, verdict.epochs); epoch < values.size();
       ++epoch) {
    ++waited;
    const bool is_best =
        !verdict.best_epoch || improves(values[epoch], values[*verdict.best_epoch]);
    if (is_best) verdict.best_epoch = epoch;
    if (is_best && (!baseline || improves(values[epoch], *baseline))) waited = 0;
    verdict.stop = !is_best && waited >= patience;
  }
  verdict.epochs = values.size();
  return verdict;
}

}  // namespace stoker::trainer
