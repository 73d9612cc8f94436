#include "trainer/fit/epoch_series.hpp"

#include <algorithm>
#include <utility>

#include "trainer/files/folder.hpp"

namespace stoker::trainer {

EpochSeries::EpochSeries(Run run) : run_(std::move(run)) {
  const Job& job = run_.job;
  const Place place = run_.state.place();
  first_iteration_ =
      run_.state.learned.iterations - place.epochs * run_.steps_per_epoch - place.steps;
  if (!job.tensorboard) return;
  events_.emplace(job.output, job.validation ? std::optional(job.validation_freq) : std::nullopt);
}

void EpochSeries::note_unsaved_epoch() {
  keep_model();
  log_new_epochs();
}

void EpochSeries::update() {
  models();  // even a job that keeps none must not be left with another run's
  if (run_.state.place().steps == 0) keep_model();
  drop_models();
  log_new_epochs();
  if (events_) events_->flush();
}

void EpochSeries::clear() {
  models_.emplace(run_.job.output, History{}, run_.while_working);
  std::ranges::for_each(EventLog::files_in(run_.job.output), remove_file);
}

std::optional<std::size_t> EpochSeries::lost_best_epoch() const {
  const auto& keep = run_.job.keep_models;
  const auto best = run_.review.best_epoch();
  const bool is_wanted = best && keep && keep->kind == ModelsToKeep::Kind::kBest;
  return is_wanted && models_ && !models_->has(*best) ? best : std::nullopt;
}

// Not before they are needed, since taking them over removes another run's.
KeptModels& EpochSeries::models() {
  if (!models_) models_.emplace(run_.job.output, run_.state.history, run_.while_working);
  return *models_;
}

void EpochSeries::keep_model() {
  const auto& keep = run_.job.keep_models;
  const std::size_t epoch = epochs_in(run_.state.history);
  if (!keep || models().has(epoch)) return;
  if (keep->kind == ModelsToKeep::Kind::kBest && run_.review.best_epoch() != epoch) return;
  models().add(run_.state.history, run_.keras_file());
}

// A resumed job may have had another rule. Its models then stay until this one has any to keep.
void EpochSeries::drop_models() {
  const auto& keep = run_.job.keep_models;
  if (!keep || keep->kind == ModelsToKeep::Kind::kAll) return;
  const bool is_best = keep->kind == ModelsToKeep::Kind::kBest;
  const std::uint64_t last =
      is_best ? run_.review.best_epoch().value_or(0) : epochs_in(run_.state.history);
  if (!models().has(last)) return;
  models().keep_only(last + 1 - std::min(last, is_best ? 1 : keep->latest), last);
}

void EpochSeries::log_new_epochs() {
  const OptimizerSettings& optimizer = run_.job.objective.optimizer;
  while (events_ && events_->epochs() < epochs_in(run_.state.history)) {
    const std::uint64_t iterations =
        first_iteration_ + (events_->epochs() + 1) * run_.steps_per_epoch;
    events_->add_epoch(run_.state.history, iterations,
                       optimizer.schedule
                           ? optimizer.schedule->rate_after(static_cast<double>(iterations))
                           : optimizer.learning_rate);
  }
}

}  // namespace stoker::trainer
