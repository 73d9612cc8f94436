#pragma once

#include <ucontext.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <vector>

namespace stoker {

// Runs pretend processes on one thread, in an order that depends only on the seed. A process dies
// by never being run again, so it must own nothing on its stack.
class Scheduler {
 public:
  struct Process {
    std::function<void()> body;
    bool is_dead = false;
    std::uint64_t stopped_until = 0;  // a turn
    ucontext_t context{};
    std::unique_ptr<char[]> stack;  // NOLINT(*-avoid-c-arrays): not zeroed, unlike a vector
  };

  explicit Scheduler(std::uint64_t seed) : random_(seed) {}

  Process& start(std::function<void()> body);
  // Runs a random process for a random number of accesses.
  void run_turn();
  std::uint64_t turn() const { return turn_; }
  std::uint64_t below(std::uint64_t end) { return random_() % end; }

  // Comes before each access to shared memory. Outside a process they do nothing.
  static void yield();
  static void end_turn();

 private:
  static void enter();

  std::mt19937_64 random_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::vector<Process*> living_;
  std::uint64_t turn_ = 0;
  Process* running_ = nullptr;
  std::uint64_t accesses_left_ = 0;
  ucontext_t context_{};
};

}  // namespace stoker
