// The machine's limit: threads that do nothing but the unavoidable reads, decodes and copies of
// shuffled batches. It shares no code with Stoker. limit.py writes its job.
//
//   bare-loop JOB streaming|caching THREADS SECONDS
//
// Prints samples, seconds and processor seconds on one line, and then the bytes of one batch.
#include <sched.h>

#include <atomic>
#include <cstdio>
#include <ctime>
#include <thread>

#include "bench/bare_loop/loop.hpp"

namespace bare {
namespace {

void pin_to_allowed_core(std::size_t nth) {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof cores, &cores);
  nth %= CPU_COUNT(&cores);
  int core = 0;
  while (!CPU_ISSET(core, &cores) || nth-- > 0) ++core;
  CPU_ZERO(&cores);
  CPU_SET(core, &cores);
  sched_setaffinity(0, sizeof cores, &cores);
}

MakeLoop read_loop(Job& job) {
  const std::size_t batch_size = job.number();
  const std::string method = job.text();
  if (method == "episodes") return episodes_loop(job, batch_size);
  if (method == "patches") return patches_loop(job, batch_size);
  if (method == "sparse") return sparse_loop(job, batch_size);
  if (method == "tokens") return tokens_loop(job, batch_size);
  return rows_loop(job, batch_size, method);
}

// Each thread's own rate counts, as they don't end together.
void run_loops(std::span<const std::unique_ptr<Loop>> loops, std::chrono::duration<double> time) {
  std::atomic<double> rate = 0;
  const std::clock_t cpu_start = std::clock();
  std::vector<std::jthread> running;
  running.reserve(loops.size());
  for (std::size_t thread = 0; thread < loops.size(); ++thread) {
    running.emplace_back([&, thread] {
      pin_to_allowed_core(thread);
      const Clock::time_point start = Clock::now();
      const auto deadline = start + std::chrono::duration_cast<Clock::duration>(time);
      while (loops[thread]->go_on(deadline) && Clock::now() < deadline) {
      }
      rate += static_cast<double>(loops[thread]->samples_made()) /
              std::chrono::duration<double>(Clock::now() - start).count();
    });
  }
  running.clear();
  double samples = 0;
  for (const auto& loop : loops) samples += static_cast<double>(loop->samples_made());
  std::printf("%.0f %f %f\n", samples, samples / rate,
              static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC);
}

}  // namespace
}  // namespace bare

int main(int count, char** arguments) {
  if (count != 5) {
    std::fputs("usage: bare-loop JOB streaming|caching THREADS SECONDS\n", stderr);
    return 2;
  }
  bare::streams = std::string(arguments[2]) == "streaming";
  const std::size_t threads = std::strtoull(arguments[3], nullptr, 10);
  bare::Job job(arguments[1]);
  const std::vector<std::uint64_t> samples = bare::shuffled(job.number());
  const bare::MakeLoop make_loop = bare::read_loop(job);
  std::vector<std::unique_ptr<bare::Loop>> loops;
  loops.reserve(threads);
  for (const std::size_t share = samples.size() / threads; loops.size() < threads;)
    loops.push_back(make_loop(bare::Numbers(samples).subspan(loops.size() * share, share)));
  bare::run_loops(loops, std::chrono::duration<double>(std::strtod(arguments[4], nullptr)));
  const std::span<const char> batch = loops.front()->last_batch();
  std::fwrite(batch.data(), 1, batch.size(), stdout);
}
