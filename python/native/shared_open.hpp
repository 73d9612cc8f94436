// What lets Python's threads share, interrupt and close something that waits.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>
#include "common/error.hpp"
#include "common/protocol/status.hpp"
#include "python/native/gil.hpp"

namespace stoker {

// Thrown when a signal's handler has raised. Python's error is already set.
struct Interrupted {};

// Its callers hold the GIL.
template <typename Waiter>
class SharedOpen {
 public:
  // `open` gets what the waiter must call while it waits, and runs without the GIL.
  template <typename Open>
  explicit SharedOpen(Open open) : state_(std::make_shared<State>()) {
    const ReleasedGil released;
    state_->waiter = open([state = state_.get()] { state->check_interruptions(); });
  }

  const Waiter& get() const { return *require_open()->waiter; }

  // Without the GIL, and for one thread at a time.
  template <typename Call>
  auto exclusively(Call call) const {
    const std::shared_ptr<State> state = require_open();
    state->waiter->refuse_forked_child();  // before the lock, which may have been copied while held
    const ReleasedGil released;
    std::unique_lock lock(state->turn, std::try_to_lock);
    while (!lock && !lock.try_lock_for(std::chrono::milliseconds(50))) state->check_interruptions();
    return call(*state->waiter);
  }

  // Without the GIL, for what any thread may do at any time.
  template <typename Call>
  auto concurrently(Call call) const {
    const std::shared_ptr<State> state = require_open();
    state->waiter->refuse_forked_child();
    const ReleasedGil released;
    return call(std::as_const(*state->waiter));
  }

  StreamStatus stats() const {
    return concurrently([](const Waiter& waiter) { return waiter.stats(); });
  }

  // A thread that is waiting holds the waiter until it notices, which takes at most 50 ms.
  void close() {
    std::shared_ptr<State> state = std::move(state_);
    if (!state) return;
    state->is_closed = true;
    const ReleasedGil released;
    state.reset();
  }

 private:
  struct State {
    void check_interruptions() const {
      if (!ReleasedGil::handle_signals()) throw Interrupted{};
      if (is_closed) throw_closed();
    }

    std::unique_ptr<Waiter> waiter;
    std::timed_mutex turn;
    std::atomic<bool> is_closed{false};
  };

  [[noreturn]] static void throw_closed() { throw Error("this Loader is closed. Make a new one."); }

  std::shared_ptr<State> require_open() const {
    if (!state_) throw_closed();
    return state_;
  }

  std::shared_ptr<State> state_;
};

}  // namespace stoker
