// The machine's limit: threads that do nothing but the unavoidable reads, decodes and copies of
// shuffled batches of float32. It shares no code with Stoker. limit.py writes its job.
//
//   bare-loop FILE JOB mapped|direct|rows|bands THREADS SECONDS
//
// Prints samples, seconds and processor seconds on one line, and then the bytes of one batch.
#include <fcntl.h>
#include <libdeflate.h>
#include <liburing.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <ctime>
#include <fstream>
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

using Clock = std::chrono::steady_clock;
using Rows = std::span<const std::uint64_t>;

constexpr std::size_t kPage = 4096;
constexpr unsigned kDepth = 128;
constexpr std::size_t kBuffers = 2;

struct Chunk {
  std::uint64_t offset;
  std::uint64_t bytes;
};

struct Field {
  std::uint64_t offset = 0;
  std::uint64_t row_bytes = 0;
  std::uint64_t sample_bytes = 0;  // more than a row's, for a window
  std::uint64_t width = 0;         // of the last axis
  std::array<std::uint64_t, 3> chunk{};
  std::vector<Chunk> chunks;  // none if it is contiguous
  std::uint64_t place = 0;    // in a batch
};

struct Job {
  std::uint64_t samples = 0;
  std::uint64_t batch_size = 0;
  std::uint64_t mixing = 0;
  std::vector<Field> fields;
  std::uint64_t batch_bytes = 0;
  std::string path;
  const char* file = nullptr;
};

void check(bool holds, const char* action) {
  if (holds) return;
  std::perror(action);
  std::exit(1);
}

Job read_job(const char* path) {
  std::ifstream file(path, std::ios::binary);
  const auto next = [&] {
    std::uint64_t number = 0;
    file.read(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  };
  Job job{next(), next(), next()};
  while (file.peek() != EOF) {
    Field field{next(), next(), next(), next(), {next(), next(), next()}};
    field.chunks.resize(next());
    for (Chunk& chunk : field.chunks) chunk = {next(), next()};
    field.place = job.batch_bytes;
    job.batch_bytes += job.batch_size * field.sample_bytes;
    job.fields.push_back(field);
  }
  return job;
}

char* allocate(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED, "mmap");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<char*>(std::memset(memory, 0, bytes));
}

#if defined(__x86_64__)
[[gnu::target("avx2")]] void stream_avx2(char* target, const char* source, std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += 32) {
    if (at + 2048 < bytes) __builtin_prefetch(source + at + 2048, 0, 2);
    _mm256_stream_si256(reinterpret_cast<__m256i*>(target + at),
                        _mm256_loadu_si256(reinterpret_cast<const __m256i*>(source + at)));
  }
}
#endif

void copy_sample(char* target, const char* source, std::size_t bytes) {
#if defined(__x86_64__)
  if (bytes > kPage && bytes % 32 == 0 && __builtin_cpu_supports("avx2"))
    return stream_avx2(target, source, bytes);
#endif
  std::memcpy(target, source, bytes);
}

void gather(const Field& field, const char* source, Rows rows, char* batch) {
  const std::size_t ahead = std::clamp<std::size_t>(kPage / field.sample_bytes, 1, 32);
  const std::size_t prefetched = std::min<std::size_t>(field.sample_bytes, 512);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    const char* coming = source + rows[std::min(index + ahead, rows.size() - 1)] * field.row_bytes;
    for (std::size_t at = 0; at < prefetched; at += 64) __builtin_prefetch(coming + at);
    __builtin_prefetch(coming + prefetched - 1);
    copy_sample(batch + field.place + index * field.sample_bytes,
                source + rows[index] * field.row_bytes, field.sample_bytes);
  }
}

std::vector<std::uint64_t> shuffled(std::uint64_t count) {
  std::vector<std::uint64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(0));
  return order;
}

// One thread. Each method goes on until the deadline, and ends with a whole batch.
class Loop {
 public:
  Loop(const Job& job, Rows rows, bool has_pool)
      : job_(job), rows_(rows), buffers_(allocate(kBuffers * job.batch_bytes)) {
    for (const Field& field : job.fields) {
      if (has_pool) pools_.push_back(allocate(job.mixing * band_rows() * field.row_bytes));
    }
  }

  void run(const std::string& method, Clock::time_point deadline) {
    deadline_ = deadline;
    if (method == "direct") return read_directly();
    do {
      if (method == "bands") {
        serve_pool();
        continue;
      }
      const Rows rows = rows_of(batches_);
      char* batch = buffer(batches_++);
      for (const Field& field : job_.fields) {
        if (field.chunks.empty()) {
          gather(field, job_.file + field.offset, rows, batch);
        } else {
          inflate_rows(field, rows, batch + field.place);
        }
      }
    } while (Clock::now() < deadline_);
  }

  std::uint64_t samples() const { return batches_ * job_.batch_size; }
  const char* last_batch() const { return buffer(batches_ - 1); }

 private:
  std::uint64_t band_rows() const { return job_.fields.front().chunk[0]; }
  char* buffer(std::uint64_t batch) const { return buffers_ + batch % kBuffers * job_.batch_bytes; }

  Rows rows_of(std::uint64_t batch) const {
    return rows_.subspan(batch % (rows_.size() / job_.batch_size) * job_.batch_size,
                         job_.batch_size);
  }

  const char* inflate(const Chunk& chunk) {
    std::size_t bytes = 0;
    check(libdeflate_zlib_decompress(inflater_, job_.file + chunk.offset, chunk.bytes, scratch_,
                                     kScratchBytes, &bytes) == LIBDEFLATE_SUCCESS,
          "inflate");
    return scratch_;
  }

  void inflate_rows(const Field& field, Rows rows, char* __restrict target) {
    const std::size_t count = field.row_bytes / 4;
    for (const std::uint64_t row : rows) {
      const char* __restrict planes = inflate(field.chunks[row]);
      for (std::size_t value = 0; value < count; ++value) {
        for (std::size_t byte = 0; byte < 4; ++byte)
          target[4 * value + byte] = planes[byte * count + value];
      }
      target += field.row_bytes;
    }
  }

  void inflate_band(const Field& field, std::uint64_t band, char* rows) {
    const std::uint64_t length = field.row_bytes / 4 / field.width;
    const std::uint64_t tiles = (length + field.chunk[1] - 1) / field.chunk[1] * field.width;
    check(field.chunk[2] == 1, "chunks are one column wide");
    for (std::uint64_t tile = 0; tile < tiles; ++tile) {
      const auto* values =
          reinterpret_cast<const float*>(inflate(field.chunks[band * tiles + tile]));
      const std::uint64_t first = tile / field.width * field.chunk[1];
      const std::uint64_t steps = std::min(field.chunk[1], length - first);
      float* target = reinterpret_cast<float*>(rows) + first * field.width + tile % field.width;
      for (std::uint64_t row = 0; row < field.chunk[0]; ++row) {
        for (std::uint64_t at = 0; at < steps * field.width; at += 16)
          __builtin_prefetch(target + 8 * length * field.width + at, 1);
        for (std::uint64_t step = 0; step < steps; ++step)
          target[step * field.width] = values[step];
        values += field.chunk[1];
        target += length * field.width;
      }
    }
  }

  void serve_pool() {
    for (std::uint64_t place = 0; place < job_.mixing; ++place) {
      const std::uint64_t band = (rows_.front() + bands_read_++) % (job_.samples / band_rows());
      for (std::size_t index = 0; index < job_.fields.size(); ++index) {
        const Field& field = job_.fields[index];
        const std::uint64_t bytes = band_rows() * field.row_bytes;
        char* rows = pools_[index] + place * bytes;
        if (field.chunks.empty()) {
          std::memcpy(rows, job_.file + field.offset + band * bytes, bytes);
        } else {
          inflate_band(field, band, rows);
        }
      }
    }
    const std::vector<std::uint64_t> order = shuffled(job_.mixing * band_rows());
    for (Rows rest = order; rest.size() >= job_.batch_size; rest = rest.subspan(job_.batch_size)) {
      char* batch = buffer(batches_++);
      for (std::size_t index = 0; index < job_.fields.size(); ++index)
        gather(job_.fields[index], pools_[index], rest.first(job_.batch_size), batch);
    }
  }

  // The queue never drains, not even between batches. The last field is small, and is mapped.
  void read_directly() {
    const int file = open(job_.path.c_str(), O_RDONLY | O_DIRECT);
    io_uring ring{};
    check(file >= 0 && io_uring_queue_init(kDepth, &ring, 0) == 0, "io_uring with O_DIRECT");
    const std::uint64_t sector = pread(file, scratch_, 512, 512) == 512 ? 512 : kPage;
    const std::uint64_t bytes = job_.fields.front().row_bytes;
    const std::size_t room = (bytes / kPage + 2) * kPage;
    const std::size_t reads_in_batch = (job_.fields.size() - 1) * job_.batch_size;
    std::array<std::pair<char*, std::uint64_t>, kDepth> flights{};  // target, and lead
    std::size_t launched = 0;
    const auto launch = [&](std::size_t place) {
      const std::size_t read = launched % reads_in_batch;
      if (read == 0) {
        if (batches_ == rows_.size() / job_.batch_size || Clock::now() > deadline_) return;
        gather(job_.fields.back(), job_.file + job_.fields.back().offset, rows_of(batches_),
               buffer(batches_));
        ++batches_;
      }
      const Field& field = job_.fields[read / job_.batch_size];
      const std::size_t sample = launched++ % job_.batch_size;
      const std::uint64_t offset = field.offset + rows_of(batches_ - 1)[sample] * bytes;
      const std::uint64_t lead = offset % sector;
      flights.at(place) = {buffer(batches_ - 1) + field.place + sample * bytes, lead};
      io_uring_sqe* request = io_uring_get_sqe(&ring);
      io_uring_prep_read(request, file, scratch_ + place * room,
                         (lead + bytes + sector - 1) / sector * sector, offset - lead);
      request->user_data = place;
    };
    for (std::size_t place = 0; place < kDepth; ++place) launch(place);
    for (std::size_t landed = 0; landed < launched;) {
      io_uring_submit_and_wait(&ring, 1);
      for (io_uring_cqe* done = nullptr; io_uring_peek_cqe(&ring, &done) == 0; ++landed) {
        const std::size_t place = done->user_data;
        const auto [target, lead] = flights.at(place);
        check(done->res >= static_cast<int>(lead + bytes), "read");
        io_uring_cqe_seen(&ring, done);
        copy_sample(target, scratch_ + place * room + lead, bytes);
        launch(place);
      }
    }
  }

  static constexpr std::size_t kScratchBytes = 4 << 20;

  const Job& job_;
  Rows rows_;
  char* buffers_;
  char* scratch_ = allocate(kScratchBytes);
  std::vector<char*> pools_;
  libdeflate_decompressor* inflater_ = libdeflate_alloc_decompressor();
  Clock::time_point deadline_;
  std::uint64_t batches_ = 0;
  std::uint64_t bands_read_ = 0;
};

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

const char* map_file(const std::string& path, bool is_cached) {
  const int file = open(path.c_str(), O_RDONLY);
  void* mapping = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ,
                       MAP_SHARED | (is_cached ? MAP_POPULATE : 0), file, 0);
  check(mapping != MAP_FAILED, path.c_str());
  return static_cast<const char*>(mapping);
}

}  // namespace

int main(int count, char** arguments) {
  if (count != 6) {
    std::fputs("usage: bare-loop FILE JOB mapped|direct|rows|bands THREADS SECONDS\n", stderr);
    return 2;
  }
  const std::string method = arguments[3];
  const std::size_t threads = std::strtoull(arguments[4], nullptr, 10);
  const std::chrono::duration<double> seconds(std::strtod(arguments[5], nullptr));
  Job job = read_job(arguments[2]);
  job.path = arguments[1];
  job.file = map_file(job.path, method != "direct");
  const std::vector<std::uint64_t> rows = shuffled(job.samples);
  std::vector<Loop> loops;
  loops.reserve(threads);
  for (const std::size_t share = rows.size() / threads; loops.size() < threads;)
    loops.emplace_back(job, Rows(rows).subspan(loops.size() * share, share), method == "bands");

  // Each thread's own rate counts, as they don't end together.
  std::atomic<double> rate = 0;
  const std::clock_t cpu_start = std::clock();
  std::vector<std::jthread> running;
  running.reserve(threads);
  for (std::size_t thread = 0; thread < threads; ++thread) {
    running.emplace_back([&, thread] {
      pin_to_allowed_core(thread);
      const Clock::time_point start = Clock::now();
      loops[thread].run(method, start + std::chrono::duration_cast<Clock::duration>(seconds));
      rate += static_cast<double>(loops[thread].samples()) /
              std::chrono::duration<double>(Clock::now() - start).count();
    });
  }
  running.clear();
  double samples = 0;
  for (const Loop& loop : loops) samples += static_cast<double>(loop.samples());
  std::printf("%.0f %f %f\n", samples, samples / rate,
              static_cast<double>(std::clock() - cpu_start) / CLOCKS_PER_SEC);
  std::fwrite(loops.front().last_batch(), 1, job.batch_bytes, stdout);
}
