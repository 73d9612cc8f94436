#include "trainer/fit/fit.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/shm/time_use.hpp"
#include "common/text.hpp"
#include "trainer/fit/checkpointer.hpp"
#include "trainer/fit/field_shapes.hpp"
#include "trainer/fit/stop_signals.hpp"

namespace stoker::trainer {
namespace {

constexpr double kNotableWaitingShare = 0.1;

std::string on_cores(const CpuList& cpus) {
  return fmt::format("on core{} {}", cpus.size() == 1 ? "" : "s", format_cpu_list(cpus));
}

std::string describe(const Stream& stream) {
  const StreamSpec& spec = stream.spec();
  return fmt::format("{} in batches of {}{}, {} an epoch; {} {}",
                     counted(stream.sample_count(), "sample"), format_count(spec.batch_size),
                     spec.world_size > 1U ? " on each rank" : "",
                     counted(stream.steps_per_epoch(), "step"),
                     counted(std::max(1U, spec.workers.value_or(1)), "worker"),
                     on_cores(spec.cpus.value_or(CpuList{})));
}

std::string describe(const Place& place) {
  if (place.validation_steps > 0) {
    return fmt::format("validation step {} of epoch {}", place.validation_steps, place.epochs + 1);
  }
  if (place.steps == 0 && place.epochs > 0) return fmt::format("epoch {}", place.epochs);
  return fmt::format("step {} of epoch {}", place.steps, place.epochs + 1);
}

std::string describe(Precision precision, const Backend& backend) {
  if (precision == Precision::kFloat32) return "";
  const bool is_lacking =
      precision == Precision::kTf32 ? backend.computes_on_host() : !backend.has_bfloat16();
  return fmt::format(", in {}{}", name_of(precision),
                     is_lacking ? ", which this device is no faster in" : "");
}

class Fit {
 public:
  Fit(Resources& resources, OutputDirectory* output, ProgressDisplay& display)
      : resources_(resources),
        job_(resources.job),
        reporter_(resources.reporter),
        display_(display),
        learner_(*resources.backend, resources.model.network, job_.objective, job_.seed,
                 resources.teamwork()),
        train_(make_feed(*resources.train, "train")),
        checkpointer_(resources, learner_, output),
        state_(checkpointer_.state()) {
    if (resources.validation) validation_.emplace(make_feed(*resources.validation, "validation"));
    if (job_.validation_freq.count_through(job_.epochs) == 0) {
      resources.warnings.push_back(
          fmt::format(R"("validation_freq" first validates after epoch {}, and "epochs" is {}.)",
                      job_.validation_freq.epoch_of(0), job_.epochs));
    }
    resources.agree_on_capture(learner_);
    train_.prepare(learner_, Purpose::kLearn);
    if (validation_) validation_->prepare(learner_, Purpose::kScore);
    if (!validation_ || !job_.validation_freq.is_every_epoch())
      train_.prepare(learner_, Purpose::kScore);
    reporter_.around_pause = [this](const auto& hold_still) { save_and_pause(hold_still); };
  }
  Fit(const Fit&) = delete;
  Fit& operator=(const Fit&) = delete;
  ~Fit() { reporter_.around_pause = nullptr; }

  FitReport run() {
    if (resources_.ranks.leads()) introduce();
    const WaitingHook hook(resources_, [this] { save_if_kept_waiting(); });
    try {
      return conclude(train_until_done_or_stopped());
    } catch (const Error& error) {
      const auto& kept = checkpointer_.saved_place();
      if (!kept) throw;
      throw_error(error.kind(),
                  fmt::format("{} The checkpoint of {} is kept.", error.what(), describe(*kept)));
    }
  }

  void introduce() {
    for (const std::string& warning : resources_.warnings) display_.warn(warning);
    const Backend& backend = *resources_.backend;
    display_.say(fmt::format("device      {} ({}), {} {}", backend.name(), backend.description(),
                             counted(*job_.threads, "thread"), on_cores(*job_.cpus)));
    if (const auto& collectives = resources_.collectives)
      display_.say(fmt::format("ranks       {}, by {}", job_.ranks, collectives->description()));
    if (resources_.check) display_.say("checked     " + describe_check());
    display_.say(fmt::format("model       {}, {}", job_.model.architecture().name,
                             counted(resources_.model.parameters().count(), "parameter")) +
                 describe(resources_.model.precision, backend));
    display_.say("train       " + describe(train_.stream()));
    if (validation_) display_.say("validation  " + describe(validation_->stream()));
    if (resources_.test) {
      display_.say("test        " + counted(resources_.test->sample_count(), "sample"));
    }
    if (state_.place() != Place{}) display_.say("resuming after " + describe(state_.place()));
  }

 private:
  std::string describe_check() const {
    const Backend& backend = *resources_.backend;
    const std::string operations = counted(resources_.check->operations, "operation");
    const std::string time = format_duration(resources_.check->elapsed);
    if (backend.computes_on_host())
      return fmt::format("{} in bfloat16 against float32 in {}", operations, time);
    return fmt::format(
        "{} against the CPU in {}; steps are {}captured; the ring is {}page-locked; a run {} bit "
        "for bit",
        operations, time, resources_.captures_steps() ? "" : "not ",
        train_.has_locked_ring() ? "" : "not ",
        backend.is_repeatable() ? "repeats" : "does not repeat");
  }

  Feed make_feed(Stream& stream, const std::string& name) const {
    return {*resources_.backend, resources_.ranks, stream, name,
            used_fields(job_, stream.fields(), name)};
  }

  std::size_t epochs_done() const { return epochs_in(state_.history); }

  const EarlyStopping::Verdict& verdict() const { return checkpointer_.review().verdict(); }

  // Of the epoch under way.
  bool is_validated() const {
    return validation_ && job_.validation_freq.includes(epochs_done() + 1);
  }

  // False if it was stopped.
  bool train_until_done_or_stopped() {
    try {
      checkpointer_.save_start();
      while (epochs_done() < job_.epochs && !verdict().stop) run_epoch();
      checkpointer_.save_now();
      return true;
    } catch (const Interrupted&) {
      if (settle()) checkpointer_.save_now();
      return false;
    } catch (const StalledError&) {
      // The data has only stopped coming, so the steps so far are worth keeping.
      if (settle() && state_.place() != Place{}) checkpointer_.save_now();
      throw;
    }
  }

  bool settle() { return !pass_ || pass_->settle(); }

  // Rank 0 may be waiting to hear what is wrong with another's last step.
  void save_if_kept_waiting() {
    const bool is_due = !resources_.ranks.leads() || checkpointer_.is_due_while_waiting();
    if (is_due && settle()) checkpointer_.save_now();
  }

  void save_and_pause(const std::function<void()>& hold_still) {
    if (settle()) checkpointer_.save_now();
    const Instant start = Clock::now();
    hold_still();
    if (pass_) pass_->leave_out(Clock::now() - start);
  }

  void run_epoch() {
    training_pace_ = run_pass(train_, state_.train.sums, Phase::kTraining);
    if (is_validated()) {
      validation_pace_ = run_pass(*validation_, state_.validation.sums, Phase::kValidating);
    }
    checkpointer_.capture();
    const std::optional<double> rate = checkpointer_.review().learning_rate();
    display_.say(record_epoch(rate));
    checkpointer_.save_epoch();
    if (const auto next_rate = checkpointer_.review().learning_rate(); next_rate != rate) {
      display_.say(fmt::format("{} has stopped improving; the learning rate is now {:.4g}",
                               job_.reduce_lr_on_plateau->monitor.name, *next_rate));
    }
  }

  // Moves the sums into the history, and returns the line that tells of them.
  std::string record_epoch(std::optional<double> learning_rate) {
    const bool was_validated = is_validated();
    const Pace& pace = training_pace_;
    std::string line = fmt::format(
        "epoch {}/{}  {}", epochs_done() + 1, job_.epochs,
        format_duration(pace.elapsed + (was_validated ? validation_pace_.elapsed : Seconds{})));
    if (pace.steps > 0) line += "  " + format_rate(pace.samples_per_second());
    const auto record = [&](PassSums& sums, std::string_view prefix) {
      Scores scores = mean_scores(job_, std::exchange(sums, {}));
      for (auto& [name, value] : scores) state_.history[name.insert(0, prefix)].push_back(value);
      line += "  " + format_scores(scores);
    };
    record(state_.train.sums, "");
    if (was_validated) record(state_.validation.sums, kValidationPrefix);
    if (learning_rate) {
      state_.history[kLearningRate].push_back(*learning_rate);
      line += fmt::format("  {} {:.4g}", kLearningRate, *learning_rate);
    }
    if (pace.waited >= Seconds(1) && pace.waited >= kNotableWaitingShare * pace.elapsed) {
      line +=
          fmt::format("  ({:.0f}% of the time spent waiting for data)", 100 * pace.waiting_share());
    }
    return line;
  }

  Pace run_pass(Feed& feed, PassSums& sums, Phase phase) {
    is_learning_ = phase == Phase::kTraining;
    JobProgress& progress = reporter_.progress();
    progress.epoch = epochs_done() + 1;
    progress.step = sums.steps;
    progress.steps = feed.stream().steps_per_epoch();
    reporter_.enter(phase);
    TimeUse before = feed.stream().time_use();
    Pass& pass = pass_.emplace(learner_, feed, sums,
                               PassOptions{is_learning_, !resources_.backend->computes_on_host(),
                                           progress.epoch, is_learning_ && !is_validated()});
    while (!pass.is_over()) {
      throw_if_asked_to_stop();
      pass.step();
      // The wait for the very first batch says nothing of the pace.
      if (!has_shown_progress_) before = feed.stream().time_use();
      progress.step = sums.steps;
      progress.loss = sums.mean_score(0);
      progress.samples_per_second = pass.pace().samples_per_second();
      // The first step shows at once, however short the pass.
      if (const bool is_first = !std::exchange(has_shown_progress_, true);
          reporter_.beat() || is_first) {
        show_step(display_, progress, time_left());
      }
      checkpointer_.after_step([&] { pass.settle(); });
    }
    const Pace pace = pass.pace();
    pass_.reset();
    if (is_learning_) {
      all_training_ += pace;
      training_use_ += feed.stream().time_use().since(before);
    }
    return pace;
  }

  // At the latest pace of each of an epoch's two passes.
  Seconds time_left() const {
    const auto left_of = [&](const Feed& feed, const EpochSchedule& read_in, const PassSums& sums,
                             const Pace& pace) {
      const std::uint64_t passes =
          read_in.count_through(job_.epochs) - read_in.count_through(epochs_done());
      return pace.time_for(passes * feed.stream().steps_per_epoch() - sums.steps);
    };
    const Pace& now = pass_->pace();
    const Seconds training =
        left_of(train_, {}, state_.train.sums, is_learning_ ? now : all_training_);
    if (!validation_) return training;
    return training + left_of(*validation_, job_.validation_freq, state_.validation.sums,
                              is_learning_ ? validation_pace_ : now);
  }

  FitReport conclude(bool is_done) {
    resources_.agree_on_capture(learner_);
    FitReport report{.history = state_.history,
                     .stopped_early = verdict().stop && epochs_done() < job_.epochs,
                     .saved_epoch = checkpointer_.restored_epoch().value_or(epochs_done()),
                     .last_epoch = training_pace_,
                     .has_locked_ring = train_.has_locked_ring()};
    if (pass_ && is_learning_) all_training_ += pass_->pace();
    if (all_training_.steps > 0) {
      report.samples_per_second = all_training_.samples_per_second();
      report.waiting_share = all_training_.waiting_share();
    }
    if (!is_done) {
      report.interrupted_at = state_.place();
      display_.say(fmt::format("stopped by {} after {}; continue with {}", stop_signal_name(),
                               describe(state_.place()), reporter_.way_to_resume()));
      return report;
    }
    if (training_use_.batches > 0) {
      report.bottleneck = name_of(training_use_.bottleneck());
      report.verdict = train_.stream().verdict_on(training_use_, "The model");
      display_.say(*report.verdict);
    }
    if (report.stopped_early) {
      display_.say(fmt::format("stopped early: {} has not improved since epoch {}",
                               job_.early_stopping->monitor.name, *verdict().best_epoch + 1));
    }
    display_.say(fmt::format("saved the weights of epoch {} in {}", report.saved_epoch,
                             (job_.output / OutputDirectory::kModel).string()));
    return report;
  }

  Resources& resources_;
  const Job& job_;
  JobReporter& reporter_;
  ProgressDisplay& display_;
  Learner learner_;
  Feed train_;
  std::optional<Feed> validation_;
  Checkpointer checkpointer_;
  Checkpoint& state_;

  std::optional<Pass> pass_;  // the one under way
  bool is_learning_ = false;
  bool has_shown_progress_ = false;
  Pace training_pace_;  // of the latest epoch
  Pace validation_pace_;
  Pace all_training_;
  TimeUse training_use_;
};

void run_test(Resources& resources, const OutputDirectory* output, ProgressDisplay& display,
              FitReport& report) {
  try {
    report.test = SavedModel(resources, display).score();
  } catch (const Interrupted&) {
    report.interrupted_at = Place{epochs_in(report.history)};
    display.say(fmt::format("stopped by {} while testing; continue with {}", stop_signal_name(),
                            resources.reporter.way_to_resume()));
    return;
  } catch (const Error& error) {
    throw_error(error.kind(), fmt::format("{} The trained model is saved.", error.what()));
  }
  if (output == nullptr) return;
  display.say("test  " + format_scores(*report.test));
  resources.reporter.enter(Phase::kSaving);
  output->write(OutputDirectory::kTestScores, dump_json(scores_json(*report.test), 2) + "\n", {});
}

}  // namespace

void rehearse(Resources& resources, OutputDirectory& output, ProgressDisplay& display) {
  output.only_pretend();
  Fit(resources, &output, display).introduce();
}

FitReport fit(Resources& resources, OutputDirectory* output, ProgressDisplay& display) {
  FitReport report = Fit(resources, output, display).run();
  if (resources.test && !report.interrupted_at) run_test(resources, output, display, report);
  return report;
}

}  // namespace stoker::trainer
