// stoker-worker SLOT DAEMON_PID, started by stokerd with its crew's segments as descriptors.
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>
#include <deque>
#include <string>

#include "common/os/signals.hpp"
#include "common/protocol/findings.hpp"
#include "common/shm/control.hpp"
#include "common/shm/fence.hpp"
#include "loader_worker/findings.hpp"
#include "loader_worker/tasks.hpp"
#include "loader_worker/values/streaming_copy.hpp"

namespace stoker {
namespace {

// A mapped file was truncated, or its disk failed. The replacement reads past the mapping and
// reports which; a core dump would only delay it.
void die_without_core(int signal) {
  prctl(PR_SET_DUMPABLE, 0);
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

// False if it was deferred.
bool carry_out(const Claim& claim, bool may_defer, Tasks& tasks, Board& board) {
  try {
    if (!tasks.carry_out(claim, may_defer)) return false;
    finish_streaming_copies();
    board.finish(claim);
  } catch (const std::exception& error) {
    finish_streaming_copies();
    const auto* known = dynamic_cast<const Error*>(&error);
    board.fail(claim, known != nullptr ? known->kind() : ErrorKind::kOther,
               known != nullptr ? error.what() : describe_work(claim.work) + ": " + error.what());
  }
  return true;
}

[[noreturn]] void work_until_killed(ControlBlock& control, std::uint32_t worker) {
  WorkerSlot& slot = control.workers[worker];
  Pulse pulse(control.board, slot);
  Tasks tasks(control, pulse);
  std::deque<Claim> deferred;
  for (;;) {
    std::optional<Claim> claim;
    if (deferred.empty()) {
      claim = pulse.await_claim(worker, [] { return false; });
      if (!claim) _exit(0);
    } else if (!deferred.back().is_retry && tasks.wants_more_work() &&
               !slot.should_retire.load(std::memory_order_relaxed) &&
               !control.has_idle_worker_besides(worker)) {
      claim = control.board.claim(worker);
      if (claim) pulse.begin(*claim);
    }
    // Work that a worker was lost over is begun beside no other, so a second loss is laid at its
    // door.
    const bool is_new = claim.has_value();
    if (is_new && claim->is_retry && !deferred.empty()) {
      deferred.push_back(*claim);
      continue;
    }
    if (!is_new) {
      claim = deferred.front();
      deferred.pop_front();
      pulse.begin(*claim);
    }
    if (carry_out(*claim, is_new && !claim->is_retry, tasks, control.board))
      pulse.end();
    else
      deferred.push_back(*claim);
  }
}

int run_worker(int count, char** arguments) {
  if (count == 2 && arguments[1] == kFindingsFlag) {
    send_worker_findings();
    return 0;
  }
  if (count != 3) throw SpecError("stokerd starts this program. Use \"stoker\" instead.");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (std::to_string(getppid()) != arguments[2]) return 1;  // it died before we could ask
  std::signal(SIGBUS, die_without_core);
  ignore_signals_for_the_consumer();
  // A worker that is woken on the consumer's core must not push the consumer off it.
  const sched_param priority{};
  if (sched_getscheduler(0) == SCHED_OTHER) sched_setscheduler(0, SCHED_BATCH, &priority);

  const Mapping mapping(segment_descriptor(kControlSegment));
  ControlBlock& control = ControlBlock::found_in(mapping);
  const auto worker = static_cast<std::uint32_t>(std::stoul(arguments[1]));
  submit_to_fencing(segment_descriptor(kControlSegment), control.workers.at(worker));
  work_until_killed(control, worker);
}

}  // namespace
}  // namespace stoker

int main(int count, char** arguments) {
  return stoker::run_program("stoker-worker", [&] { return stoker::run_worker(count, arguments); });
}
