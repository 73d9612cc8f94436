// How fast the board hands out work that takes no time, with one process for each worker.
//
//   claims WORKERS SECONDS
//
// Prints claims a second.
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <deque>
#include <string>

#include "common/os/cpus.hpp"
#include "common/shm/control.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void claim_until_abandoned(Board& board, std::uint32_t worker) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  const sched_param priority{};
  sched_setscheduler(0, SCHED_BATCH, &priority);
  const CpuList cores = allowed_cpus();
  pin_thread(getpid(), {cores[cores.size() - 1 - worker % cores.size()]});
  while (!board.is_abandoned()) {
    const std::uint32_t heard = board.work_bell.listen();
    if (const auto claim = board.claim(worker)) {
      board.finish(*claim);
    } else {
      board.work_bell.wait(heard, 100ms);
    }
  }
  _exit(0);
}

double claims_per_second(std::uint32_t workers, Seconds duration) {
  const Mapping mapping(create_segment(sizeof(ControlBlock)).get());
  Board& board = ControlBlock::create_in(mapping, workers).board;
  for (std::uint32_t worker = 0; worker < workers; ++worker) {
    if (fork() == 0) claim_until_abandoned(board, worker);
  }
  std::deque<Ticket> posted;
  std::uint64_t done = 0;
  const Instant start = Clock::now();
  while (Clock::now() - start < duration) {
    while (posted.size() < std::max(2 * workers, 32U)) posted.push_back(board.post({}));
    const std::uint32_t heard = board.result_bell.listen();
    if (board.state(posted.front()) != WorkState::kDone) {
      board.result_bell.wait(heard, 25ms);
      continue;
    }
    board.withdraw(posted.front());
    posted.pop_front();
    ++done;
  }
  const Seconds elapsed = Clock::now() - start;
  board.abandon();
  while (wait(nullptr) > 0) {
  }
  return static_cast<double>(done) / elapsed.count();
}

}  // namespace
}  // namespace stoker

int main(int count, char** arguments) {
  return stoker::run_program("claims", [&] {
    if (count != 3) throw stoker::SpecError("give the number of workers, and of seconds.");
    std::printf("%.0f\n", stoker::claims_per_second(std::stoul(arguments[1]),
                                                    stoker::Seconds(std::stod(arguments[2]))));
    return 0;
  });
}
