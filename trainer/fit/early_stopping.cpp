#include "trainer/fit/early_stopping.hpp"

namespace stoker::trainer {

EarlyStopping::Verdict EarlyStopping::review(std::span<const double> values) const {
  const auto improves = [&](double value, double on) {
    return higher_is_better ? value - min_delta > on : value + min_delta < on;
  };
  Verdict verdict;
  std::uint64_t waited = 0;
  for (std::size_t epoch = start_from_epoch; epoch < values.size(); ++epoch) {
    ++waited;
    const bool is_best =
        !verdict.best_epoch || improves(values[epoch], values[*verdict.best_epoch]);
    if (is_best) verdict.best_epoch = epoch;
    if (is_best && (!baseline || improves(values[epoch], *baseline))) waited = 0;
    verdict.stop = !is_best && waited >= patience;
  }
  return verdict;
}

}  // namespace stoker::trainer
