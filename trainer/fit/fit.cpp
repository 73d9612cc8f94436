#include "trainer/fit/fit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/fit/field_shapes.hpp"
#include "trainer/fit/pass.hpp"
#include "trainer/fit/progress_display.hpp"
#include "trainer/job/resolved_job.hpp"
#include "trainer/keras/model_writer.hpp"

namespace stoker::trainer {
namespace {

constexpr Seconds kReportInterval{0.2};
constexpr double kNotableWaitingShare = 0.1;

std::string counted(std::uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", format_count(count), noun, count == 1 ? "" : "s");
}

std::string on_cores(const CpuList& cpus) {
  return fmt::format("on core{} {}", cpus.size() == 1 ? "" : "s", format_cpu_list(cpus));
}

std::string describe(const Stream& stream) {
  const StreamSpec& spec = stream.spec();
  return fmt::format("{} in batches of {}, {} an epoch; {} {}",
                     counted(stream.sample_count(), "sample"), format_count(spec.batch_size),
                     counted(stream.steps_per_epoch(), "step"),
                     counted(std::max(1U, spec.workers.value_or(1)), "worker"),
                     on_cores(spec.cpus.value_or(CpuList{})));
}

// An overflow in the last step's update would show in no loss.
void require_finite(const LearnedState& state, std::size_t epoch) {
  for (const auto* values : {&state.weights, &state.momenta, &state.velocities}) {
    if (std::ranges::all_of(*values, [](float x) { return std::isfinite(x); })) continue;
    throw Error(
        fmt::format("the weights or their gradients became NaN or infinite in epoch {}. Lower "
                    R"("learning_rate", or bring the data nearer to 1 with "scale".)",
                    epoch + 1));
  }
}

class Fit {
 public:
  Fit(Resources& resources, OutputDirectory& output, const std::string& name, std::FILE* display)
      : resources_(resources),
        job_(resources.job),
        graph_(resources.model.graph),
        output_(output),
        identity_(run_identity(job_, resources.train->sample_count())),
        learner_(*resources.backend, graph_, job_.objective,
                 std::max(largest_batch(*resources.train),
                          resources.validation ? largest_batch(*resources.validation) : 0)),
        train_(make_feed(*resources.train, "train")),
        display_(display),
        progress_{.name = name, .device = resources.backend->name(), .epochs = job_.epochs} {
    if (resources.validation) validation_.emplace(make_feed(*resources.validation, "validation"));
  }

  FitReport run() {
    start_or_resume();
    while (epochs_done() < job_.epochs && !verdict().stop) {
      try {
        run_epoch();
      } catch (const Error& error) {
        if (epochs_done() == 0) throw;
        throw_error(error.kind(), fmt::format("{} The checkpoint of epoch {} is kept.",
                                              error.what(), epochs_done()));
      }
      save();
    }
    return conclude();
  }

 private:
  Feed make_feed(Stream& stream, const std::string& name) const {
    return {*resources_.backend, stream, name, used_fields(job_, stream.fields(), name)};
  }

  std::size_t epochs_done() const { return epochs_in(checkpoint_.history); }

  EarlyStopping::Verdict verdict() const {
    if (!job_.early_stopping || epochs_done() == 0) return {};
    return job_.early_stopping->review(checkpoint_.history.at(job_.early_stopping->monitor));
  }

  void start_or_resume() {
    // Before --overwrite removes anything.
    checkpoint_.learned =
        LearnedState::starting_from(job_.model.starting_weights(graph_, job_.seed));
    if (const auto saved = output_.claim())
      checkpoint_ = read_checkpoint(*saved, graph_, identity_);
    learner_.load(checkpoint_.learned);

    const Backend& backend = *resources_.backend;
    display_.say(fmt::format("device      {} ({}), {} {}", backend.name(), backend.description(),
                             counted(*job_.threads, "thread"), on_cores(*job_.cpus)));
    display_.say(fmt::format("model       {}, {}", job_.model.architecture().name,
                             counted(graph_.parameter_count(), "parameter")));
    display_.say("train       " + describe(train_.stream()));
    if (validation_) display_.say("validation  " + describe(validation_->stream()));
    if (epochs_done() == 0) return;

    display_.say(fmt::format("resuming after epoch {}", epochs_done()));
    train_.stream().seek(epochs_done() * train_.stream().steps_per_epoch());
    if (validation_)
      validation_->stream().seek(epochs_done() * validation_->stream().steps_per_epoch());
    // The last run may have ended between its checkpoint and the files that follow it.
    if (!output_.is_up_to_date(history_text(checkpoint_.history))) save_results();
  }

  void run_epoch() {
    const std::size_t epoch = epochs_done();
    const PassTotals trained = run_reported_pass(train_, true);
    const auto validated =
        validation_ ? std::optional(run_reported_pass(*validation_, false)) : std::nullopt;
    checkpoint_.learned = learner_.save();
    require_finite(checkpoint_.learned, epoch);

    std::string line = fmt::format("epoch {}/{}  {}  {}", epoch + 1, job_.epochs,
                                   format_duration(trained.elapsed + validation_time_),
                                   format_rate(trained.samples_per_second()));
    const std::size_t of_step = trained.score_sums.size();
    for (std::size_t i = 0; const ScoreName& score : job_.history_names()) {
      const double value = i < of_step ? trained.mean_score(i) : validated->mean_score(i - of_step);
      checkpoint_.history[score.name].push_back(value);
      line += fmt::format("  {} {}", score.name, format_score(value));
      ++i;
    }
    if (const double share = trained.waited / trained.elapsed;
        share >= kNotableWaitingShare && trained.waited >= Seconds(1)) {
      line += fmt::format("  ({:.0f}% of the time spent waiting for data)", 100 * share);
    }
    display_.say(line);

    if (verdict().best_epoch == epoch && job_.early_stopping->restore_best_weights) {
      checkpoint_.best_weights = checkpoint_.learned.weights;
    }
    all_training_.samples += trained.samples;
    all_training_.elapsed += trained.elapsed;
    all_training_.waited += trained.waited;
  }

  PassTotals run_reported_pass(Feed& feed, bool learn) {
    progress_.state = learn ? "training" : "validating";
    progress_.epoch = epochs_done() + 1;
    progress_.steps = feed.stream().steps_per_epoch();
    const auto after_step = [&](const PassTotals& totals) {
      const double done = static_cast<double>(totals.steps) / static_cast<double>(progress_.steps);
      (learn ? training_time_ : validation_time_) = totals.elapsed / done;
      if (Clock::now() - last_report_ >= kReportInterval) report(totals, learn);
    };
    return run_pass(learner_, feed,
                    {epochs_done(), learn, !resources_.backend->computes_on_host(), after_step});
  }

  void report(const PassTotals& totals, bool learn) {
    last_report_ = Clock::now();
    progress_.step = totals.steps;
    progress_.loss = totals.mean_score(0);
    progress_.samples_per_second = totals.samples_per_second();
    resources_.daemon->report_job(progress_);

    const Seconds spent = learn ? totals.elapsed : training_time_ + totals.elapsed;
    const Seconds whole = (training_time_ + validation_time_) * (job_.epochs - epochs_done());
    display_.show(progress_, std::max(whole - spent, Seconds{}));
  }

  void save() const {
    output_.write(OutputDirectory::kCheckpoint, checkpoint_bytes(checkpoint_, graph_, identity_));
    save_results();
  }

  void save_results() const {
    const std::vector<float>& best = checkpoint_.best_weights;
    output_.write(
        OutputDirectory::kModel,
        make_keras_file(job_.model.architecture(), resources_.model, job_.objective,
                        checkpoint_.learned, best.empty() ? checkpoint_.learned.weights : best));
    output_.write(OutputDirectory::kResolvedJob, resolved_job_text(job_));
    output_.write(OutputDirectory::kHistory, history_text(checkpoint_.history));
  }

  FitReport conclude() {
    FitReport result{checkpoint_.history, verdict().stop && epochs_done() < job_.epochs,
                     checkpoint_.best_weights.empty() ? epochs_done() : *verdict().best_epoch + 1};
    if (all_training_.samples > 0) {
      result.samples_per_second = all_training_.samples_per_second();
      result.waiting_share = all_training_.waited / all_training_.elapsed;
    }
    if (result.stopped_early) {
      display_.say(fmt::format("stopped early: {} has not improved since epoch {}",
                               job_.early_stopping->monitor, *verdict().best_epoch + 1));
    }
    display_.say(fmt::format("saved the weights of epoch {} in {}", result.saved_epoch,
                             (job_.output / OutputDirectory::kModel).string()));
    return result;
  }

  Resources& resources_;
  const Job& job_;
  const Graph& graph_;
  OutputDirectory& output_;
  RunIdentity identity_;
  Learner learner_;
  Feed train_;
  std::optional<Feed> validation_;
  Checkpoint checkpoint_;

  ProgressDisplay display_;
  JobProgress progress_;
  Instant last_report_;
  // What an epoch's two passes take, at the latest pace.
  Seconds training_time_{};
  Seconds validation_time_{};
  PassTotals all_training_;
};

}  // namespace

FitReport fit(Resources& resources, OutputDirectory& output, const std::string& name,
              std::FILE* display) {
  return Fit(resources, output, name, display).run();
}

}  // namespace stoker::trainer
