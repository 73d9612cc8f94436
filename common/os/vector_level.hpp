// Chooses vector instructions at run time, so that one build runs anywhere.
#pragma once

#include <cstdint>

namespace stoker {

enum class VectorLevel : std::uint8_t { kPortable, kAvx2, kAvx512 };

// The best that the processor has, capped by $STOKER_VECTOR: "portable" or "avx2".
VectorLevel vector_level();

#if defined(__x86_64__)
#define STOKER_AVX2 gnu::target("avx2,f16c")
#define STOKER_AVX512 gnu::target("avx2,f16c,avx512f,avx512bw,avx512dq,avx512vl")

template <typename Loop>
[[STOKER_AVX2, gnu::flatten]] auto run_with_avx2(Loop loop) {
  return loop();
}

template <typename Loop>
[[STOKER_AVX512, gnu::flatten]] auto run_with_avx512(Loop loop) {
  return loop();
}
#endif

// Runs a plain loop, which the compiler has vectorised once for each level. It should capture by
// value, and its file needs -O3.
template <typename Loop>
auto vectorised(Loop loop) {
#if defined(__x86_64__)
  if (vector_level() == VectorLevel::kAvx512) return run_with_avx512(loop);
  if (vector_level() == VectorLevel::kAvx2) return run_with_avx2(loop);
#endif
  return loop();
}

}  // namespace stoker
