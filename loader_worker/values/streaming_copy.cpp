#include "loader_worker/values/streaming_copy.hpp"

#include <algorithm>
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
// The processor's own prefetcher stops at each page's end.
constexpr std::size_t kPrefetchDistance = 4096;

// Each of these copies whole lines to an aligned target, and asks for as many from `ahead` on.
template <bool kIsStreaming>
[[STOKER_AVX512]] void copy_lines_avx512(std::byte* target, const std::byte* source,
                                         std::size_t bytes, const std::byte* ahead) {
  for (std::size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(ahead + at, 0, kIsStreaming ? 2 : 3);
    const __m512i line = _mm512_loadu_si512(source + at);
    if constexpr (kIsStreaming) {
      _mm512_stream_si512(reinterpret_cast<__m512i*>(target + at), line);
    } else {
      _mm512_store_si512(target + at, line);
    }
  }
}

template <bool kIsStreaming>
[[STOKER_AVX2]] void copy_lines_avx2(std::byte* target, const std::byte* source, std::size_t bytes,
                                     const std::byte* ahead) {
  for (std::size_t at = 0; at < bytes; at += kLine) {
    __builtin_prefetch(ahead + at, 0, kIsStreaming ? 2 : 3);
    const auto* from = reinterpret_cast<const __m256i*>(source + at);
    auto* to = reinterpret_cast<__m256i*>(target + at);
    if constexpr (kIsStreaming) {
      _mm256_stream_si256(to, _mm256_loadu_si256(from));
      _mm256_stream_si256(to + 1, _mm256_loadu_si256(from + 1));
    } else {
      _mm256_store_si256(to, _mm256_loadu_si256(from));
      _mm256_store_si256(to + 1, _mm256_loadu_si256(from + 1));
    }
  }
}

}  // namespace

void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes, CopyHints hints) {
  const VectorLevel level = vector_level();
  if (bytes < kLeastHintedBytes || level == VectorLevel::kPortable ||
      (!hints.streaming && hints.coming == nullptr)) {
    std::memcpy(target, source, bytes);
    return;
  }
  const bool is_wide = level == VectorLevel::kAvx512;
  const auto copy_lines = hints.streaming
                              ? (is_wide ? copy_lines_avx512<true> : copy_lines_avx2<true>)
                              : (is_wide ? copy_lines_avx512<false> : copy_lines_avx2<false>);
  const std::size_t head = -reinterpret_cast<std::uintptr_t>(target) % kLine;
  const std::size_t end = head + (bytes - head) / kLine * kLine;
  const std::size_t distance =
      std::min(end - head, hints.coming != nullptr ? kPrefetchDistance : kPrefetchDistance / 2);
  const std::size_t turn = end - distance;  // from here on, what lies ahead is the next source
  if (head > 0) std::memcpy(target, source, head);
  if (turn > head) copy_lines(target + head, source + head, turn - head, source + head + distance);
  copy_lines(target + turn, source + turn, distance,
             hints.coming != nullptr ? hints.coming : source + turn);
  if (end < bytes) std::memcpy(target + end, source + end, bytes - end);
  if (hints.coming != nullptr)
    __builtin_prefetch(hints.coming + std::min(distance + kLine, bytes - 1));
}

void finish_streaming_copies() {
  _mm_sfence();
}

#else

void copy_bytes(std::byte* target, const std::byte* source, std::size_t bytes, CopyHints hints) {
  if (hints.coming != nullptr) __builtin_prefetch(hints.coming);
  std::memcpy(target, source, bytes);
}

void finish_streaming_copies() {}

#endif

}  // namespace stoker
