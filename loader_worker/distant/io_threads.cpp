#include "loader_worker/distant/io_threads.hpp"

#include <malloc.h>
#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <deque>
#include <mutex>

#include "common/arithmetic.hpp"

namespace stoker {
namespace {

std::atomic<int> openings = 0;
constinit std::atomic<Instant> latest_opening{Instant::min()};

}  // namespace

IoThreads::Opening::Opening() {
  latest_opening = Clock::now();
  ++openings;
}

IoThreads::Opening::~Opening() {
  --openings;
}

bool IoThreads::Opening::is_under_way() {
  constexpr Seconds kLongestOpening{30};
  return openings > 0 && Clock::now() - latest_opening.load() < kLongestOpening;
}

struct IoThreads::State : std::enable_shared_from_this<State> {
  void serve() {
    std::unique_lock lock(mutex);
    for (;;) {
      has_news.wait(lock, [&] { return has_ended || (!calls.empty() && running < depth); });
      if (has_ended) return;
      std::function<void()> call = std::move(calls.front());
      calls.pop_front();
      ++running;
      lock.unlock();
      std::exchange(call, {})();
      lock.lock();
      --running;
      ++finished;
    }
  }

  // Where the system has no more threads to give, those that there are do the work.
  void add_threads() {
    constexpr std::size_t kStackBytes = 256 * kKiB;
    const auto run = [](void* context) -> void* {
      (*std::unique_ptr<std::shared_ptr<State>>(static_cast<std::shared_ptr<State>*>(context)))
          ->serve();
      return nullptr;
    };
    while (threads < std::min(running + calls.size(), depth)) {
      pthread_attr_t settings;
      pthread_attr_init(&settings);
      pthread_attr_setstacksize(&settings, kStackBytes);
      pthread_attr_setdetachstate(&settings, PTHREAD_CREATE_DETACHED);
      auto context = std::make_unique<std::shared_ptr<State>>(shared_from_this());
      pthread_t thread{};
      const int code = pthread_create(&thread, &settings, run, context.get());
      pthread_attr_destroy(&settings);
      if (code != 0) return;
      std::ignore = context.release();
      ++threads;
    }
  }

  std::mutex mutex;
  std::condition_variable has_news;
  std::deque<std::function<void()>> calls;
  std::size_t depth = 1;
  std::size_t threads = 0;
  std::size_t running = 0;
  std::uint64_t finished = 0;
  bool has_ended = false;
};

IoThreads::IoThreads(Pulse& pulse) : pulse_(pulse), state_(std::make_shared<State>()) {
  mallopt(M_ARENA_MAX, 1);  // they share a core, and each arena takes 64 MiB of addresses
}

IoThreads::~IoThreads() {
  std::deque<std::function<void()>> unwanted;
  const std::scoped_lock lock(state_->mutex);
  unwanted.swap(state_->calls);
  state_->has_ended = true;
  state_->has_news.notify_all();
}

void IoThreads::set_depth(std::size_t calls) {
  const std::scoped_lock lock(state_->mutex);
  const std::size_t earlier = std::exchange(state_->depth, calls);
  state_->add_threads();
  for (std::size_t more = earlier; more < calls && !state_->calls.empty(); ++more)
    state_->has_news.notify_one();
}

void IoThreads::post(std::function<void()> call, Turn turn) {
  std::unique_lock lock(state_->mutex);
  auto& calls = state_->calls;
  calls.insert(turn == Turn::kFirst ? calls.begin() : calls.end(), std::move(call));
  state_->add_threads();
  if (state_->threads == 0) {
    const auto own = std::exchange(calls, {});
    lock.unlock();
    return own.front()();
  }
  const bool has_room = state_->running < state_->depth;
  lock.unlock();
  if (has_room) state_->has_news.notify_one();
}

std::uint64_t IoThreads::finished_calls() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->finished;
}

}  // namespace stoker
