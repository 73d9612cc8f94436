// The machine's limit: threads that do nothing but the unavoidable reads and copies of shuffled
// batches from contiguous datasets. It shares no code with Stoker.
//
//   bare-loop FILE mapped|uring THREADS PASSES ROWS ROW_BYTES DATASET_OFFSET...
//
// Prints samples a second.
#include <fcntl.h>
#include <liburing.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <span>
#include <string>
#include <thread>
#include <vector>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace {

constexpr std::size_t kBatchRows = 128;
constexpr std::size_t kBuffers = 2;
constexpr std::size_t kPage = 4096;
constexpr unsigned kDepth = 128;

struct Job {
  std::string path;
  std::size_t row_bytes = 0;
  std::vector<std::uint64_t> datasets;
};

void check(bool holds, const char* action) {
  if (holds) return;
  std::perror(action);
  std::exit(1);
}

char* allocate(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  check(memory != MAP_FAILED, "mmap");
  return static_cast<char*>(memory);
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] void stream_avx2(char* target, const char* source, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(target + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source + at)));
  }
}
#endif

void copy_row(char* target, const char* source, std::size_t bytes) {
#if defined(__x86_64__)
  if (bytes % 32 == 0 && __builtin_cpu_supports("avx2")) return stream_avx2(target, source, bytes);
#endif
  std::memcpy(target, source, bytes);
}

void copy_mapped(const Job& job, const char* file, std::span<const std::uint64_t> rows) {
  const std::size_t slots = kBuffers * kBatchRows * job.datasets.size();
  char* batches = allocate(slots * job.row_bytes);
  std::size_t slot = 0;
  for (const std::uint64_t row : rows) {
    for (const std::uint64_t dataset : job.datasets) {
      copy_row(batches + slot++ % slots * job.row_bytes, file + dataset + row * job.row_bytes,
               job.row_bytes);
    }
  }
}

// The queue never drains, not even between batches.
void read_directly(const Job& job, std::span<const std::uint64_t> rows) {
  const int file = open(job.path.c_str(), O_RDONLY | O_DIRECT);
  io_uring ring{};
  check(file >= 0 && io_uring_queue_init(kDepth, &ring, 0) == 0, "io_uring with O_DIRECT");
  const std::size_t room = (job.row_bytes / kPage + 2) * kPage;
  const std::size_t slots = kBuffers * kBatchRows * job.datasets.size();
  char* arena = allocate(kDepth * room);
  char* batches = allocate(slots * job.row_bytes);
  std::vector<std::size_t> leads(kDepth);
  const std::size_t reads = rows.size() * job.datasets.size();
  std::size_t launched = 0;
  const auto launch = [&](std::size_t place) {
    if (launched == reads) return;
    const std::uint64_t offset = job.datasets[launched % job.datasets.size()] +
                                 rows[launched / job.datasets.size()] * job.row_bytes;
    ++launched;
    leads[place] = offset % kPage;
    io_uring_sqe* request = io_uring_get_sqe(&ring);
    io_uring_prep_read(request, file, arena + place * room,
                       (leads[place] + job.row_bytes + kPage - 1) / kPage * kPage,
                       offset - leads[place]);
    request->user_data = place;
  };
  for (std::size_t place = 0; place < kDepth; ++place) launch(place);
  for (std::size_t landed = 0; landed < reads;) {
    io_uring_submit_and_wait(&ring, 1);
    for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring, &done) == 0; ++landed) {
      const std::size_t place = done->user_data;
      check(done->res >= static_cast<int>(leads[place] + job.row_bytes), "read");
      io_uring_cqe_seen(&ring, done);
      copy_row(batches + landed % slots * job.row_bytes, arena + place * room + leads[place],
               job.row_bytes);
      launch(place);
    }
  }
}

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

}  // namespace

int main(int count, char** arguments) {
  if (count < 8) {
    std::fputs(
        "usage: bare-loop FILE mapped|uring THREADS PASSES ROWS ROW_BYTES DATASET_OFFSET...\n",
        stderr);
    return 2;
  }
  const auto number = [&](int index) { return std::strtoull(arguments[index], nullptr, 10); };
  Job job{arguments[1], number(6), {}};
  for (int index = 7; index < count; ++index) job.datasets.push_back(number(index));
  const bool is_mapped = std::string(arguments[2]) == "mapped";
  const std::size_t threads = number(3);
  std::vector<std::uint64_t> rows(number(4) * number(5));
  std::mt19937_64 random(0);
  for (std::size_t first = 0; first < rows.size(); first += number(5)) {
    const std::span pass = std::span(rows).subspan(first, number(5));
    std::iota(pass.begin(), pass.end(), 0);
    std::ranges::shuffle(pass, random);
  }
  const int file = open(job.path.c_str(), O_RDONLY);
  void* mapping = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ, MAP_SHARED, file, 0);
  check(mapping != MAP_FAILED, arguments[1]);

  const auto start = std::chrono::steady_clock::now();
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      pin_to_allowed_core(thread);
      const std::size_t first = rows.size() * thread / threads;
      const auto share =
          std::span(rows).subspan(first, rows.size() * (thread + 1) / threads - first);
      if (is_mapped) return copy_mapped(job, static_cast<const char*>(mapping), share);
      read_directly(job, share);
    });
  }
  running.clear();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  std::printf("%.0f\n", static_cast<double>(rows.size()) / elapsed.count());
}
