#include "daemon/streams/python_deadlines.hpp"

#include <algorithm>
#include <cmath>

namespace stoker {
namespace {

constexpr Seconds kDeadlineForUnknownCode{10};
constexpr Seconds kLeastPythonDeadline{2};
constexpr double kMarginOverSlowest = 4;
constexpr Seconds kSampleHalfLife{600};
// Of "give_up_after". The attempt that starts after this is the last, and gets all of it.
constexpr double kShareForRetries = 0.25;

}  // namespace

void PythonDeadlines::age(Seconds elapsed) {
  slowest_sample_ *= std::exp2(-elapsed / kSampleHalfLife);
}

void PythonDeadlines::learn(Seconds silence, bool was_preparing) {
  Seconds& slowest = was_preparing ? slowest_preparation_ : slowest_sample_;
  slowest = std::max(slowest, silence);
}

std::optional<Seconds> PythonDeadlines::deadline(const Situation& situation,
                                                 const StallClock& stall) const {
  const double doubling = std::exp2(situation.hangs);
  if (timeouts_.hang && !situation.is_preparing) return *timeouts_.hang * doubling;
  const Seconds for_retries = kShareForRetries * timeouts_.give_up_after;
  if (situation.is_unrepeatable || stall.lost() >= for_retries) return std::nullopt;
  const bool is_known = situation.has_timed_a_sample && !situation.is_preparing;
  const Seconds least =
      std::min(is_known ? kLeastPythonDeadline : kDeadlineForUnknownCode, for_retries);
  const Seconds slowest = situation.is_preparing ? slowest_preparation_ : slowest_sample_;
  const Seconds first =
      std::max({least, kMarginOverSlowest * slowest, timeouts_.hang.value_or(Seconds{})});
  return first * doubling;
}

bool PythonDeadlines::is_time_to_give_up(const StallClock& stall) const {
  const Seconds forgiven =
      timeouts_.hang ? Seconds{} : std::min(stall.lost(), timeouts_.give_up_after);
  return stall.stalled() - forgiven > timeouts_.give_up_after;
}

}  // namespace stoker
