#pragma once

#include <optional>

#include "trainer/job/job.hpp"

namespace stoker::trainer {

// What a job's rules make of its history so far. The job outlives it.
class HistoryReview {
 public:
  explicit HistoryReview(const Job& job);

  // Reviews the epochs that have been added since the last call.
  void catch_up(const History& history);

  const EarlyStopping::Verdict& verdict() const { return verdict_; }
  // From 1: by "early_stopping", or else by the lowest "val_loss", or else "loss".
  std::optional<std::size_t> best_epoch() const;
  // For the next epoch, under "reduce_lr_on_plateau".
  std::optional<double> learning_rate() const;

 private:
  const Job* job_;
  EarlyStopping ranking_;
  EarlyStopping::Verdict verdict_;
  PlateauRule::State plateau_;
};

}  // namespace stoker::trainer
