#include "trainer/fit/pass.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

void require_finite(const StepResult& result, const PassOptions& options, std::uint64_t step) {
  const auto wrong =
      std::ranges::find_if_not(result.scores, [](double x) { return std::isfinite(x); });
  if (wrong == result.scores.end()) return;
  throw Error(fmt::format(
      R"({} became {} in {} step {} of epoch {}. Lower "learning_rate", or bring the data )"
      R"(nearer to 1 with "scale".)",
      wrong == result.scores.begin() ? "the loss" : "a metric",
      std::isnan(*wrong) ? "NaN" : "infinite", options.learn ? "training" : "validation", step + 1,
      options.epoch + 1));
}

}  // namespace

PassTotals run_pass(Learner& learner, Feed& feed, const PassOptions& options) {
  const std::uint64_t steps = feed.stream().steps_per_epoch();
  const Instant start = Clock::now();
  PassTotals totals;
  const auto fetch = [&] {
    const Instant asked = Clock::now();
    FedBatch fed = feed.next();
    totals.waited += Clock::now() - asked;
    return fed;
  };
  std::optional<FedBatch> next;
  while (totals.steps < steps) {
    const FedBatch fed = next ? *std::exchange(next, std::nullopt) : fetch();
    learner.start_step(fed.examples, options.learn);
    if (options.overlap && totals.steps + 1 < steps) next = fetch();
    const StepResult result = learner.finish_step();
    if (const auto array = result.invalid_array) {
      feed.refuse_values(fed, *array, learner.valid_range(*array));
    }
    require_finite(result, options, totals.steps);

    totals.score_sums.resize(result.scores.size());
    for (std::size_t i = 0; i < result.scores.size(); ++i) {
      totals.score_sums[i] += result.scores[i] * static_cast<double>(fed.batch.size());
    }
    ++totals.steps;
    totals.samples += fed.batch.size();
    totals.elapsed = Clock::now() - start;
    options.after_step(totals);
  }
  return totals;
}

}  // namespace stoker::trainer
