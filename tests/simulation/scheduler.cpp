#include "tests/simulation/scheduler.hpp"

namespace stoker {
namespace {

constexpr std::size_t kStackBytes = 64 << 10;

Scheduler* in_turn = nullptr;

}  // namespace

Scheduler::Process& Scheduler::start(std::function<void()> body) {
  Process& process = *processes_.emplace_back(std::make_unique<Process>());
  process.body = std::move(body);
  process.stack.reset(new char[kStackBytes]);
  getcontext(&process.context);
  process.context.uc_stack = {.ss_sp = process.stack.get(), .ss_size = kStackBytes};
  process.context.uc_link = &context_;
  makecontext(&process.context, enter, 0);
  living_.push_back(&process);
  return process;
}

void Scheduler::enter() {
  Process& process = *in_turn->running_;
  process.body();
  process.is_dead = true;
}

void Scheduler::run_turn() {
  ++turn_;
  std::erase_if(living_, [](const Process* process) { return process->is_dead; });
  if (living_.empty()) return;
  running_ = living_[below(living_.size())];
  if (running_->stopped_until > turn_) return;
  // Short turns find races, and long ones let one process get far ahead of the others.
  accesses_left_ = below(std::uint64_t{1} << below(9));
  in_turn = this;
  swapcontext(&context_, &running_->context);
  in_turn = nullptr;
}

void Scheduler::yield() {
  if (in_turn != nullptr && in_turn->accesses_left_-- == 0) end_turn();
}

void Scheduler::end_turn() {
  if (in_turn != nullptr) swapcontext(&in_turn->running_->context, &in_turn->context_);
}

}  // namespace stoker
