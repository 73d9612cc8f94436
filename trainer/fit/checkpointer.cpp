#include "trainer/fit/checkpointer.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <utility>

#include "common/error.hpp"
#include "common/plan/schedule.hpp"
#include "trainer/fit/stream_positions.hpp"
#include "trainer/job/resolved_job.hpp"
#include "trainer/keras/json_gaps.hpp"
#include "trainer/keras/model_writer.hpp"
#include "trainer/results/loss_curve.hpp"

namespace stoker::trainer {
namespace {

constexpr Seconds kLongestHoldBack{1};

std::string model_text(const Job& job) {
  Json model = job.model.description();
  model["edition"] = static_cast<int>(job.edition);
  return dump_json(model);
}

}  // namespace

Checkpointer::Checkpointer(Resources& resources, Learner& learner, OutputDirectory* output)
    : resources_(resources),
      job_(resources.job),
      learner_(learner),
      output_(output),
      identity_(run_identity(job_, resources.train->sample_count())),
      model_(model_text(job_)),
      review_(job_) {
  if (output_ != nullptr) take_up_output();
  if (resources.ranks.are_several()) share_state();
  if (state_.place() != Place{})
    restore_positions(state_, *resources.train, validation(), job_.validation_freq);
}

void Checkpointer::take_up_output() {
  const std::vector<std::filesystem::path> checkpoints = output_->claim();
  if (checkpoints.empty()) {
    if (job_.edition != Edition::kFirst) refuse_gaps_of_json(job_.model);
    state_.learned = job_.model.starting_state(
        resources_.model, job_.seed, job_.continues_optimizer ? &job_.objective.optimizer : nullptr,
        resources_.warnings);
  } else {
    resume_first_that_fits(checkpoints);
  }
  state_.ranks = job_.ranks;
  if (job_.ranks > 1 || job_.asked_batch_size)
    state_.asked_batch_size = job_.asked_batch_size.value_or(job_.train.batch_size);
  learner_.load(state_.learned);
  review_history();
  if (!output_->pretends()) {
    series_.emplace(
        EpochSeries::Run{job_, state_, review_, resources_.train->steps_per_epoch(),
                         [this] { return keras_file(state_.learned, state_.learned.weights); },
                         [this] { resources_.reporter.beat(); }});
  }
  if (epochs_in(state_.history) > 0) restore_results();
  if (!has_same_order_) restart_reordered_pass();
  if (const auto lost = series_ ? series_->lost_best_epoch() : std::nullopt) {
    resources_.warnings.push_back(fmt::format(
        R"(the best epoch so far is {}, whose model was not kept. "keep_models" will keep a better one.)",
        *lost));
  }
}

// Going on from the same step of another order would skip some samples, and repeat others.
void Checkpointer::restart_reordered_pass() {
  const Stream& train = *resources_.train;
  const std::uint64_t batches = batches_per_pass(train.plan());
  const std::uint64_t done = next_training_batch(state_, train) % batches;
  if (done == 0) return;
  std::string outcome = "a new pass over the data starts here";
  if (train.steps_per_epoch() == batches) {
    outcome = fmt::format("epoch {} starts again, with the weights of its step {}",
                          state_.place().epochs + 1, state_.place().steps);
    state_.train.sums = {};
  } else {
    state_.skipped_batches += batches - done;
  }
  resources_.warnings.push_back(
      fmt::format(R"(the order of "train" depends on the number of ranks, so {}.)", outcome));
}

void Checkpointer::share_state() {
  Ranks& ranks = resources_.ranks;
  ranks.require_same(
      dump_json(identity_),
      "found other fields or statistics than rank 0. Give all machines the same files.");
  const std::string progress = ranks.take_leaders(progress_text(state_));
  if (output_ == nullptr) {
    state_ = parse_progress_text(progress);
    review_history();
  }
  resources_.spread_state(learner_, state_.learned.iterations);
}

// While one run is replacing another, the job may be either's.
void Checkpointer::resume_first_that_fits(std::span<const std::filesystem::path> checkpoints) {
  try {
    resume(checkpoints.front());
  } catch (const SpecError&) {
    if (checkpoints.size() == 1 || !Problems().attempt([&] { resume(checkpoints.back()); })) throw;
  }
}

void Checkpointer::resume(const std::filesystem::path& path) {
  state_ = read_checkpoint(path, resources_.model.parameters(), identity_);
  output_->note_resuming(path);
  has_same_order_ =
      compare_streams(state_, *resources_.train, validation(), job_.ranks, path.string());
  for (const std::string& slot : job_.objective.optimizer.slots()) {
    if (state_.learned.slots.contains(slot)) continue;
    throw Error(fmt::format(R"({}: has no "optimizer/{}". Start again with --overwrite.)",
                            path.string(), slot));
  }
  saved_place_ = state_.place();
}

// The last run may have ended between an epoch's checkpoint and the files that follow it.
void Checkpointer::restore_results() {
  const Place place = state_.place();
  if (!output_->is_up_to_date(history_text(state_.history))) {
    if (place.steps == 0 || !state_.best_weights.empty()) return write_results(state_.learned);
    if (job_.epochs <= place.epochs) {
      throw SpecError(fmt::format(
          R"({}: a result of epoch {} is missing, and the checkpoint is past it. Raise "epochs".)",
          job_.output.string(), place.epochs));
    }
  }
  if (series_ && !output_->is_replacing()) series_->update();
}

void Checkpointer::review_history() {
  review_.catch_up(state_.history);
  if (const auto rate = review_.learning_rate()) learner_.set_learning_rate(*rate);
}

std::optional<std::size_t> Checkpointer::restored_epoch() const {
  if (state_.best_weights.empty()) return std::nullopt;
  return review_.best_epoch();
}

void Checkpointer::capture() {
  if (output_ == nullptr) return;
  state_.learned = learner_.save();
  // An overflow in the last step's update would show in no loss.
  if (is_finite(state_.learned)) return;
  throw Error(
      fmt::format("the weights or their gradients became NaN or infinite in epoch {}. Lower "
                  R"("learning_rate", or bring the data nearer to 1 with "scale".)",
                  epochs_in(state_.history) + 1));
}

// Each file holds the whole history. So that late epochs cost no more than early ones, a long run
// of short epochs saves after a hundredth of them, or once saving is a small share of the time.
void Checkpointer::save_epoch() {
  constexpr std::size_t kEpochsForEachSave = 100;
  constexpr int kTimeForEachSave = 20;
  held_back_.reset();
  const std::size_t epochs = epochs_in(state_.history);
  review_history();
  if (output_ == nullptr) return;
  if (job_.early_stopping && job_.early_stopping->restore_best_weights &&
      review_.best_epoch() == epochs) {
    state_.best_weights = state_.learned.weights;
  }
  const std::size_t unsaved = epochs - saved_place_.value_or(Place{}).epochs;
  const Seconds since = Clock::now() - last_save_;
  if (unsaved * kEpochsForEachSave < epochs && since < kTimeForEachSave * saving_time_ &&
      since < job_.checkpoint_every) {
    unsaved_epoch_ = state_.learned;
    // While saving, no pause comes between.
    const auto phase =
        job_.keep_models ? std::optional(resources_.reporter.enter(Phase::kSaving)) : std::nullopt;
    series_->note_unsaved_epoch();
    if (phase) resources_.reporter.enter(*phase);
    return;
  }
  const Instant start = Clock::now();
  unsaved_epoch_.reset();
  write_checkpoint(state_);
  write_results(state_.learned);
  saving_time_ = Clock::now() - start;
}

void Checkpointer::save_now() {
  if (output_ == nullptr || saved_place_ == state_.place()) return;
  capture();
  write_checkpoint(state_);
}

void Checkpointer::save_start() {
  if (output_ != nullptr && output_->is_replacing()) save_now();
}

void Checkpointer::after_step(const std::function<void()>& settle) {
  if (output_ == nullptr) return;
  if (held_back_) {
    settle();
    write_checkpoint(*held_back_);
  }
  last_step_ = Clock::now();
  if (last_step_ - last_save_ < job_.checkpoint_every) return;
  settle();
  capture();
  held_back_ = state_;
}

bool Checkpointer::is_due_while_waiting() const {
  const Instant now = Clock::now();
  return now - last_step_ >= kLongestHoldBack && now - last_save_ >= job_.checkpoint_every &&
         saved_place_.value_or(Place{}) != state_.place();
}

void Checkpointer::write_checkpoint(Checkpoint& checkpoint) {
  const Phase phase = resources_.reporter.enter(Phase::kSaving);
  note_positions(checkpoint, *resources_.train, validation(), job_.validation_freq);
  output_->write_checkpoint(
      checkpoint_bytes(checkpoint, resources_.model.parameters(), identity_, model_),
      [this] { resources_.reporter.beat(); });
  saved_place_ = checkpoint.place();
  held_back_.reset();
  if (unsaved_epoch_) write_results(*std::exchange(unsaved_epoch_, std::nullopt));
  last_save_ = Clock::now();
  resources_.reporter.enter(phase);
}

void Checkpointer::write_results(const LearnedState& learned) {
  const Phase phase = resources_.reporter.enter(Phase::kSaving);
  const std::vector<float>& best = state_.best_weights;
  output_->remove(OutputDirectory::kTestScores);  // they are of the model that is about to go
  write(OutputDirectory::kModel, keras_file(learned, best.empty() ? learned.weights : best));
  write(OutputDirectory::kResolvedJob, resolved_job_text(job_));
  write(OutputDirectory::kLossCurve,
        loss_curve_svg(state_.history, job_.validation_freq, restored_epoch()));
  write(OutputDirectory::kHistory, history_text(state_.history));
  if (series_) {
    if (output_->is_replacing()) series_->clear();
    series_->update();
  }
  output_->results_are_whole();
  resources_.reporter.enter(phase);
}

std::string Checkpointer::keras_file(const LearnedState& learned,
                                     std::span<const float> weights) const {
  Objective objective = job_.objective;
  if (const auto rate = review_.learning_rate()) objective.optimizer.learning_rate = *rate;
  return make_keras_file(job_.model.architecture(), resources_.model, objective, learned, weights);
}

void Checkpointer::write(std::string_view name, std::string_view content) {
  output_->write(name, content, [this] { resources_.reporter.beat(); });
}

Stream* Checkpointer::validation() const {
  return resources_.validation ? &*resources_.validation : nullptr;
}

}  // namespace stoker::trainer
