#include "bench/bare_loop/loop.hpp"

#include <fcntl.h>
#include <libdeflate.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace bare {
namespace {

constexpr std::size_t kLine = 64;
constexpr std::size_t kLeastLargeBytes = 512;

void copy_lines(char* target, const char* source, std::size_t bytes, const char* ahead) {
  for (std::size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(ahead + at);
    std::memcpy(target + at, source + at, kLine);
  }
}

#if defined(__x86_64__)
[[gnu::target("avx512f")]] void stream_avx512(char* target, const char* source, std::size_t bytes,
                                              const char* ahead) {
  for (std::size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(ahead + at, 0, 2);
    _mm512_stream_si512(reinterpret_cast<__m512i*>(target + at), _mm512_loadu_si512(source + at));
  }
}

void stream_lines(char* target, const char* source, std::size_t bytes, const char* ahead) {
  if (__builtin_cpu_supports("avx512f")) return stream_avx512(target, source, bytes, ahead);
  for (std::size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(ahead + at, 0, 2);
    const auto* from = reinterpret_cast<const __m256i*>(source + at);
    auto* to = reinterpret_cast<__m256i*>(target + at);
    _mm256_stream_si256(to, _mm256_loadu_si256(from));
    _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
  }
}
#else
constexpr auto stream_lines = copy_lines;
#endif

template <std::size_t kUnit>
void gather_small(char* target, const char* source, std::size_t stride, std::size_t bytes,
                  Numbers rows) {
  const std::size_t ahead = std::min<std::size_t>({6144 / bytes, 64, rows.size()});
  for (std::size_t index = 0; index < rows.size() + ahead; ++index) {
    if (index < rows.size()) {
      const char* coming = source + rows[index] * stride;
      for (std::size_t at = 0; at < bytes; at += kLine) __builtin_prefetch(coming + at);
      __builtin_prefetch(coming + bytes - 1);
    }
    if (index < ahead) continue;
    const char* from = source + rows[index - ahead] * stride;
    for (std::size_t at = 0; at + kUnit < bytes; at += kUnit)
      std::memcpy(target + at, from + at, kUnit);
    std::memcpy(target + bytes - kUnit, from + bytes - kUnit, kUnit);
    target += bytes;
  }
}

}  // namespace

bool streams = false;

void check(bool holds, const char* action) {
  if (holds) return;
  std::perror(action);
  std::exit(1);
}

char* allocate(std::size_t bytes) {
  constexpr std::size_t kHugePage = 2 << 20;
  bytes += 2 * kHugePage;
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check(memory != MAP_FAILED, "mmap");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<char*>(std::memset(memory, 0, bytes)) +
         -reinterpret_cast<std::uintptr_t>(memory) % kHugePage;
}

std::vector<std::uint64_t> shuffled(std::uint64_t count) {
  std::vector<std::uint64_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, std::mt19937_64(0));
  return order;
}

const char* map_file(const std::string& path, bool is_cached) {
  const int file = open(path.c_str(), O_RDONLY);
  void* mapping = mmap(nullptr, lseek(file, 0, SEEK_END), PROT_READ,
                       MAP_SHARED | (is_cached ? MAP_POPULATE : 0), file, 0);
  check(mapping != MAP_FAILED, path.c_str());
  close(file);
  return static_cast<const char*>(mapping);
}

std::span<const char> Job::bytes() {
  std::streamsize size = 0;
  file_.read(reinterpret_cast<char*>(&size), sizeof size);
  char* memory = size < (1 << 16) ? new char[size] : allocate(size);
  check(file_.read(memory, size).good(), "reading the job");
  return {memory, static_cast<std::size_t>(size)};
}

Numbers Job::numbers() {
  const std::span<const char> all = bytes();
  return {reinterpret_cast<const std::uint64_t*>(all.data()), all.size() / sizeof(std::uint64_t)};
}

std::string Job::text() {
  const std::span<const char> all = bytes();
  return {all.begin(), all.end()};
}

char* Chunks::inflate(std::uint64_t chunk, char* target) const {
  constexpr std::size_t kAnySize = 1 << 30;
  thread_local libdeflate_decompressor* const inflater = libdeflate_alloc_decompressor();
  std::size_t bytes = 0;
  check(libdeflate_zlib_decompress(inflater, file + places[2 * chunk], places[2 * chunk + 1],
                                   target, kAnySize, &bytes) == LIBDEFLATE_SUCCESS,
        "inflate");
  return target + bytes;
}

void copy(char* target, const char* source, std::size_t bytes, const char* coming) {
  if (bytes < kLeastLargeBytes) {
    std::memcpy(target, source, bytes);
    return;
  }
  const auto lines = streams ? stream_lines : copy_lines;
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(target) % kLine;
  const std::size_t end = head + (bytes - head) / kLine * kLine;
  const std::size_t distance = std::min(end - head, kPage);
  const std::size_t turn = end - distance;
  if (head > 0) std::memcpy(target, source, head);
  lines(target + head, source + head, turn - head, source + head + distance);
  lines(target + turn, source + turn, distance, coming != nullptr ? coming : source + turn);
  if (end < bytes) std::memcpy(target + end, source + end, bytes - end);
  if (coming != nullptr) __builtin_prefetch(coming + std::min(distance + kLine, bytes - 1));
}

void gather(char* target, const char* source, std::size_t stride, std::size_t bytes, Numbers rows) {
  if (bytes < kLine) return gather_small<4>(target, source, stride, bytes, rows);
  if (bytes < kLeastLargeBytes) return gather_small<kLine>(target, source, stride, bytes, rows);
  const std::size_t ahead = 6144 / bytes + 1;
  for (std::size_t index = 0; index < rows.size(); ++index) {
    copy(target + index * bytes, source + rows[index] * stride, bytes,
         source + rows[std::min(index + ahead, rows.size() - 1)] * stride);
  }
}

}  // namespace bare
