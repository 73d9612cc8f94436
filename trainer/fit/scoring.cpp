#include "trainer/fit/scoring.hpp"

#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "trainer/fit/field_shapes.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {

Scores mean_scores(const Job& job, const PassSums& sums) {
  std::vector<double> means(sums.score_sums.size());
  for (std::size_t i = 0; i < means.size(); ++i) means[i] = sums.mean_score(i);
  const std::vector<double> values = scores_from_tallies(job.objective, means);
  Scores scores;
  for (const ScoreName& score :
       score_names(job.objective, job.model.architecture().outputs.names)) {
    scores.emplace_back(score.name, values[scores.size()]);
  }
  return scores;
}

std::string format_scores(const Scores& scores) {
  std::string text;
  for (const auto& [name, value] : scores) {
    text += fmt::format("{}{} {}", text.empty() ? "" : "  ", name, format_score(value));
  }
  return text;
}

Json scores_json(const Scores& scores) {
  Json json = Json::object();
  for (const auto& [name, value] : scores) json[name] = value;
  return json;
}

SavedModel::SavedModel(Resources& resources, ProgressDisplay& display)
    : resources_(resources),
      display_(display),
      learner_(*resources.backend, resources.model.network, resources.job.objective, 0,
               resources.teamwork()),
      feed_(*resources.backend, resources.ranks, *resources.test, resources.test_name,
            used_fields(resources.job, resources.test->fields(), resources.test_name)) {
  if (resources.ranks.leads()) {
    const Json file = std::string(OutputDirectory::kModel);
    Problems problems;
    const ModelSource saved(JsonValue(file, "model"), resources.job.output, problems);
    problems.throw_if_any();
    learner_.load(saved.starting_state(resources.model, 0, nullptr, resources.warnings));
  }
  resources.spread_state(learner_, 0);
  resources.agree_on_capture(learner_);
  feed_.prepare(learner_, resources.purpose_of(*resources.test));
}

Scores SavedModel::score() {
  begin(Phase::kTesting);
  PassSums sums;
  Pass pass(learner_, feed_, sums,
            {.learn = false, .overlap = !resources_.backend->computes_on_host()});
  const WaitingHook hook(resources_, [&] { pass.settle(); });
  while (!pass.is_over()) {
    throw_if_asked_to_stop();
    pass.step();
    pace_ = pass.pace();
    resources_.reporter.progress().loss = sums.mean_score(0);
    show_progress();
  }
  return mean_scores(resources_.job, sums);
}

void SavedModel::predict(const std::function<void(const Batch&, const Predictions&)>& take) {
  begin(Phase::kPredicting);
  for (const Instant start = Clock::now(); pace_.steps < feed_.stream().steps_per_epoch();) {
    throw_if_asked_to_stop();
    FedBatch fed = feed_.next();
    learner_.start_step(feed_.form(Purpose::kPredict, fed.size), fed.arrays);
    const StepResult result = learner_.finish_step();
    if (result.failed) feed_.refuse_values(fed, *result.failed);
    Predictions outputs;
    const float* first = result.values.data();
    for (const Port& port : resources_.model.network.outputs) {
      first +=
          outputs.emplace_back(first, first + fed.batch.size() * element_count(port.shape)).size();
    }
    take(fed.batch, outputs);
    ++pace_.steps;
    pace_.samples += fed.batch.size();
    pace_.elapsed = Clock::now() - start;
    show_progress();
  }
}

void SavedModel::begin(Phase phase) {
  JobProgress& progress = resources_.reporter.progress();
  progress.step = 0;
  progress.steps = feed_.stream().steps_per_epoch();
  progress.loss.reset();
  resources_.reporter.enter(phase);
}

void SavedModel::show_progress() {
  resources_.agree_on_capture(learner_);
  JobProgress& progress = resources_.reporter.progress();
  progress.step = pace_.steps;
  progress.samples_per_second = pace_.samples_per_second();
  if (!resources_.reporter.beat()) return;
  show_step(display_, progress, pace_.time_for(progress.steps - progress.step));
}

}  // namespace stoker::trainer
