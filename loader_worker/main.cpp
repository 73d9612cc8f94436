// stoker-worker SLOT DAEMON_PID, started by stokerd with its crew's segments as descriptors.
#include <sched.h>
#include <sys/prctl.h>

#include <csignal>
#include <string>

#include "common/shm/control.hpp"
#include "common/shm/fence.hpp"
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

void carry_out(const Claim& claim, Tasks& tasks, Board& board) {
  try {
    tasks.carry_out(claim.work);
    finish_streaming_copies();
    board.finish(claim);
  } catch (const std::exception& error) {
    finish_streaming_copies();
    const auto* known = dynamic_cast<const Error*>(&error);
    board.fail(claim, known != nullptr ? known->kind() : ErrorKind::kOther,
               known != nullptr ? error.what() : describe_work(claim.work) + ": " + error.what());
  }
}

[[noreturn]] void work_until_killed(ControlBlock& control, std::uint32_t worker) {
  Pulse pulse(control.board, control.workers[worker]);
  Tasks tasks(control, pulse);
  while (const std::optional<Claim> claim = pulse.await_claim(worker, [] { return false; })) {
    carry_out(*claim, tasks, control.board);
    pulse.end();
  }
  _exit(0);
}

int run_worker(int count, char** arguments) {
  if (count != 3) throw SpecError("stokerd starts this program. Use \"stoker\" instead.");
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (std::to_string(getppid()) != arguments[2]) return 1;  // it died before we could ask
  std::signal(SIGBUS, die_without_core);
  std::signal(SIGTTOU, SIG_IGN);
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
