#include "trainer/fit/pass.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/error.hpp"

namespace stoker::trainer {

Seconds Pace::time_for(std::uint64_t other_steps) const {
  if (steps == 0) return {};
  return elapsed * static_cast<double>(other_steps) / static_cast<double>(steps);
}

Pace& Pace::operator+=(const Pace& other) {
  steps += other.steps;
  samples += other.samples;
  elapsed += other.elapsed;
  waited += other.waited;
  return *this;
}

Pass::Pass(Learner& learner, Feed& feed, PassSums& sums, const PassOptions& options)
    : learner_(learner), feed_(feed), sums_(sums), options_(options) {}

void Pass::step() {
  FedBatch fed = next_ ? *std::exchange(next_, std::nullopt) : fetch();
  is_sound_ = false;
  feed_.make_examples(fed);
  learner_.start_step(fed.examples, options_.learn);
  under_way_ = std::move(fed);
  if (options_.overlap && sums_.steps + 1 < feed_.stream().steps_per_epoch()) next_ = fetch();
  settle();
}

bool Pass::settle() {
  if (!under_way_) return is_sound_;
  const FedBatch fed = *std::exchange(under_way_, std::nullopt);
  const StepResult result = learner_.finish_step();
  if (const auto array = result.invalid_array) {
    feed_.refuse_values(fed, *array, learner_.valid_range(*array));
  }
  require_finite(result, "in");
  if (options_.proves_last_step && sums_.steps + 1 == feed_.stream().steps_per_epoch()) {
    learner_.start_step(fed.examples, false);
    require_finite(learner_.finish_step(), "after");
  }
  sums_.add(result.scores, fed.batch.size());
  ++pace_.steps;
  pace_.samples += fed.batch.size();
  pace_.elapsed = Clock::now() - start_;
  is_sound_ = true;
  return true;
}

FedBatch Pass::fetch() {
  const Instant asked = Clock::now();
  FedBatch fed = feed_.next();
  pace_.waited += Clock::now() - asked;
  return fed;
}

void Pass::require_finite(const StepResult& result, std::string_view when) const {
  const auto wrong =
      std::ranges::find_if_not(result.scores, [](double x) { return std::isfinite(x); });
  if (wrong == result.scores.end()) return;
  throw Error(fmt::format(R"({} became {} {} {} step {}{}. {} the data nearer to 1 with "scale".)",
                          wrong == result.scores.begin() ? "the loss" : "a metric",
                          std::isnan(*wrong) ? "NaN" : "infinite", when,
                          options_.learn ? "training" : feed_.name(), sums_.steps + 1,
                          options_.epoch ? fmt::format(" of epoch {}", *options_.epoch) : "",
                          options_.epoch ? R"(Lower "learning_rate", or bring)" : "Bring"));
}

}  // namespace stoker::trainer
