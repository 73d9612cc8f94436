#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "client/link/daemon_link.hpp"
#include "common/os/clock.hpp"

namespace stoker::trainer {

class Ranks;
class ServiceLink;

enum class Phase : std::uint8_t {
  kOpening,
  kTraining,
  kValidating,
  kTesting,
  kPredicting,
  kSaving
};

// Tells the daemon what the trainer is doing. Only the main thread calls it, between steps and from
// its waits, so reports that stop coming mean a trainer that hangs or a step that is long.
class JobReporter {
 public:
  // A submitted job reports to its `service`, and a beat is where that can pause it. Of several
  // `ranks` only the first reports, but each one's beats tell the others that it is at work.
  JobReporter(std::shared_ptr<DaemonLink> daemon, std::string job_name, Ranks& ranks,
              ServiceLink* service = nullptr);

  const std::shared_ptr<DaemonLink>& daemon() const { return daemon_; }
  ServiceLink* service() const { return service_; }
  const char* way_to_resume() const {
    return service_ != nullptr ? R"("stoker resume")" : "--resume";
  }
  Ranks& ranks() const { return ranks_; }

  // What the next report will say. Its `state` is this class's to set.
  JobProgress& progress() { return progress_; }

  // Reports at once. Returns the phase that was left.
  Phase enter(Phase phase);
  // Reports if the last report is 0.2 s old, and returns whether it did.
  bool beat();
  // The same from a stream's wait. After half a second of these, the state is "waiting".
  void beat_while_waiting();

  // Runs in place of a pause, and is given the call that holds still.
  std::function<void(const std::function<void()>&)> around_pause;

 private:
  void pause_if_told();
  bool is_due() const;
  void send(std::string_view state);

  std::shared_ptr<DaemonLink> daemon_;
  Ranks& ranks_;
  ServiceLink* service_;
  JobProgress progress_;
  Phase phase_ = Phase::kOpening;
  Instant last_report_;
  std::optional<Instant> waiting_since_;
};

}  // namespace stoker::trainer
