#include "trainer/fit/pass.hpp"

#include <fmt/format.h>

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
  FedBatch fed = feed_.next();
  pace_.waited += fed.waited;
  is_sound_ = false;
  learner_.start_step(feed_.form(options_.learn ? Purpose::kLearn : Purpose::kScore, fed.size),
                      fed.arrays);
  under_way_.push_back(std::move(fed));
  // The first and the last show at once.
  const bool runs_on = options_.overlap && pace_.steps > 0 &&
                       sums_.steps + under_way_.size() < feed_.stream().steps_per_epoch();
  while (under_way_.size() > (runs_on ? 1 : 0)) finish_oldest();
  is_sound_ = true;
}

bool Pass::settle() {
  if (!is_sound_ || under_way_.empty()) return is_sound_;
  is_sound_ = false;
  finish_oldest();
  return is_sound_ = true;
}

StepResult Pass::finish_step() {
  const DoingScope waiting = feed_.ranks().doing(Doing::kWaiting);
  return learner_.finish_step();
}

void Pass::finish_oldest() {
  const FedBatch& fed = under_way_.front();
  const StepResult result = finish_step();
  try {
    if (result.failed) feed_.refuse_values(fed, *result.failed);
  } catch (const Error& error) {
    feed_.ranks().hand_over(error);  // now, as unwinding waits for the next step, and so for rank 0
    throw;
  }
  if (result.has_failed_on_a_rank)
    feed_.ranks().throw_cause_of(
        DataError("another rank's batch holds a wrong value. See its output."));
  require_finite(result, "in");
  if (options_.proves_last_step && sums_.steps + 1 == feed_.stream().steps_per_epoch()) {
    learner_.start_step(feed_.form(Purpose::kScore, fed.size), fed.arrays);
    require_finite(finish_step(), "after");
  }
  sums_.add(std::vector<double>(result.values.begin(), result.values.end()), fed.size.counted());
  ++pace_.steps;
  pace_.samples += fed.size.counted();
  pace_.elapsed = Clock::now() - start_;
  under_way_.pop_front();
}

void Pass::require_finite(const StepResult& result, std::string_view when) const {
  const auto wrong =
      std::ranges::find_if_not(result.values, [](double x) { return std::isfinite(x); });
  if (wrong == result.values.end()) return;
  throw Error(fmt::format(R"({} became {} {} {} step {}{}. {} the data nearer to 1 with "scale".)",
                          wrong == result.values.begin() ? "the loss" : "a metric",
                          std::isnan(*wrong) ? "NaN" : "infinite", when,
                          options_.learn ? "training" : feed_.name(), sums_.steps + 1,
                          options_.epoch ? fmt::format(" of epoch {}", *options_.epoch) : "",
                          options_.epoch ? R"(Lower "learning_rate", or bring)" : "Bring"));
}

}  // namespace stoker::trainer
