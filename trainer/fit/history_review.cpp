#include "trainer/fit/history_review.hpp"

#include <limits>

namespace stoker::trainer {
namespace {

EarlyStopping lowest_loss_without_stopping(const Job& job) {
  return {
      .monitor = {.name = job.validation ? "val_loss" : "loss", .measured = job.validation_freq},
      .patience = std::numeric_limits<std::uint64_t>::max()};
}

}  // namespace

HistoryReview::HistoryReview(const Job& job)
    : job_(&job),
      ranking_(job.early_stopping.value_or(lowest_loss_without_stopping(job))),
      plateau_{.rate = static_cast<float>(job.objective.optimizer.learning_rate)} {}

void HistoryReview::catch_up(const History& history) {
  verdict_ = ranking_.review(ranking_.monitor.values_in(history), verdict_);
  if (const auto& rule = job_->reduce_lr_on_plateau) {
    plateau_ = rule->review(rule->monitor.values_in(history), plateau_);
  }
}

std::optional<std::size_t> HistoryReview::best_epoch() const {
  if (!verdict_.best_epoch) return std::nullopt;
  return *verdict_.best_epoch + 1;
}

std::optional<double> HistoryReview::learning_rate() const {
  if (!job_->reduce_lr_on_plateau) return std::nullopt;
  return plateau_.rate;
}

}  // namespace stoker::trainer
