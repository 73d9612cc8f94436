#include "trainer/fit/job_reporter.hpp"

#include <utility>

#include "trainer/fit/service_link.hpp"
#include "trainer/ranks/ranks.hpp"

namespace stoker::trainer {
namespace {

constexpr Seconds kReportInterval{0.2};
constexpr Seconds kNotableWait{0.5};

std::string_view phase_name(Phase phase) {
  switch (phase) {
    case Phase::kOpening: return "opening";
    case Phase::kTraining: return "training";
    case Phase::kValidating: return "validating";
    case Phase::kTesting: return "testing";
    case Phase::kPredicting: return "predicting";
    case Phase::kSaving: break;
  }
  return "saving";
}

}  // namespace

JobReporter::JobReporter(std::shared_ptr<DaemonLink> daemon, std::string job_name, Ranks& ranks,
                         ServiceLink* service)
    : daemon_(std::move(daemon)),
      ranks_(ranks),
      service_(service),
      progress_{.name = std::move(job_name)} {
  enter(Phase::kOpening);
}

Phase JobReporter::enter(Phase phase) {
  waiting_since_.reset();
  send(phase_name(phase));
  return std::exchange(phase_, phase);
}

bool JobReporter::beat() {
  waiting_since_.reset();
  pause_if_told();
  if (!is_due()) return false;
  send(phase_name(phase_));
  return true;
}

void JobReporter::beat_while_waiting() {
  if (!waiting_since_) waiting_since_ = Clock::now();
  if (!is_due()) return;
  const bool is_starved =
      phase_ != Phase::kOpening && Clock::now() - *waiting_since_ >= kNotableWait;
  pause_if_told();
  send(is_starved ? "waiting" : phase_name(phase_));
}

void JobReporter::pause_if_told() {
  if (service_ == nullptr || phase_ == Phase::kSaving || !service_->is_told_to_pause()) return;
  const auto hold_still = [this] {
    const DoingScope resting = ranks_.doing(Doing::kResting);
    service_->hold_still(progress_);
  };
  around_pause ? around_pause(hold_still) : hold_still();
}

bool JobReporter::is_due() const {
  return Clock::now() - last_report_ >= kReportInterval;
}

void JobReporter::send(std::string_view state) {
  last_report_ = Clock::now();
  progress_.state = state;
  ranks_.pulse();
  if (!ranks_.leads()) return;
  if (service_ != nullptr) return service_->report(progress_);
  daemon_->report_job(progress_);
}

}  // namespace stoker::trainer
