#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <utility>

#include "common/shm/pulse.hpp"

namespace stoker {

// Threads that wait in system calls, started as they are needed. On FUSE and NFS, io_uring and the
// kernel's reading ahead either block their caller or stop at a few requests. Calls must touch
// nothing shared, and own all that they use: nobody waits for those that are no longer wanted.
class IoThreads {
 public:
  enum class Turn : std::uint8_t { kLast, kFirst };

  // Around the opening of a file. FUSE then drops the file's pages, and waits in turn for each that
  // others are reading. So for half a minute, that wait counts as a sign of life.
  class Opening {
   public:
    Opening();
    Opening(const Opening&) = delete;
    Opening& operator=(const Opening&) = delete;
    ~Opening();

    static bool is_under_way();
  };

  explicit IoThreads(Pulse& pulse);
  IoThreads(const IoThreads&) = delete;
  IoThreads& operator=(const IoThreads&) = delete;
  ~IoThreads();

  // How many calls may run at once.
  void set_depth(std::size_t calls);

  template <typename Call>
  auto start(Call call, Turn turn = Turn::kLast) {
    auto promise = std::make_shared<std::promise<decltype(call())>>();
    auto result = promise->get_future();
    post(
        [promise, call = std::move(call)] {
          try {
            promise->set_value(call());
          } catch (...) {
            promise->set_exception(std::current_exception());
          }
        },
        turn);
    return result;
  }
  // Any thread may do this.
  void post(std::function<void()> call, Turn turn = Turn::kLast);

  // The heart beats for as long as any call returns, so only storage that has stopped is silent.
  template <typename Result>
  Result await(std::future<Result>& result) {
    constexpr std::chrono::milliseconds kSlice{50};
    pulse_.while_reading([&] {
      for (std::uint64_t seen = finished_calls();
           result.wait_for(kSlice) != std::future_status::ready;) {
        if (const std::uint64_t now = finished_calls();
            std::exchange(seen, now) != now || Opening::is_under_way())
          pulse_.beat();
      }
    });
    return result.get();
  }

 private:
  struct State;

  std::uint64_t finished_calls() const;

  Pulse& pulse_;
  std::shared_ptr<State> state_;
};

}  // namespace stoker
