#include "loader_worker/decode/streaming_copy.hpp"

#include <cstdint>
#include <cstring>

#include "common/os/vector_level.hpp"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace stoker {

#if defined(__x86_64__)
namespace {

constexpr std::size_t kLine = 64;
// Below this, the ordinary stores of the ragged ends undo the gain.
constexpr std::size_t kLeastStreamedBytes = 512;
// The processor's own prefetcher stops at each page's end.
constexpr std::size_t kPrefetchDistance = 2048;

[[STOKER_AVX512]] void stream_lines_avx512(std::byte* target, const std::byte* source,
                                           std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kLine) {
    if (at + kPrefetchDistance < bytes) __builtin_prefetch(source + at + kPrefetchDistance, 0, 2);
    _mm512_stream_si512(reinterpret_cast<__m512i*>(target + at), _mm512_loadu_si512(source + at));
  }
}

[[STOKER_AVX2]] void stream_lines_avx2(std::byte* target, const std::byte* source,
                                       std::size_t bytes) {
  for (std::size_t at = 0; at < bytes; at += kLine) {
    if (at + kPrefetchDistance < bytes) __builtin_prefetch(source + at + kPrefetchDistance, 0, 2);
    const auto* from = reinterpret_cast<const __m256i*>(source + at);
    auto* to = reinterpret_cast<__m256i*>(target + at);
    _mm256_stream_si256(to, _mm256_loadu_si256(from));
    _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
  }
}

}  // namespace

void streaming_copy(std::byte* target, const std::byte* source, std::size_t bytes) {
  const VectorLevel level = vector_level();
  if (bytes < kLeastStreamedBytes || level == VectorLevel::kPortable) {
    std::memcpy(target, source, bytes);
    return;
  }
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(target) % kLine;
  const std::size_t body = (bytes - head) / kLine * kLine;
  std::memcpy(target, source, head);
  (level == VectorLevel::kAvx512 ? stream_lines_avx512 : stream_lines_avx2)(target + head,
                                                                            source + head, body);
  std::memcpy(target + head + body, source + head + body, bytes - head - body);
}

void finish_streaming_copies() {
  _mm_sfence();
}

#else

void streaming_copy(std::byte* target, const std::byte* source, std::size_t bytes) {
  std::memcpy(target, source, bytes);
}

void finish_streaming_copies() {}

#endif

}  // namespace stoker
