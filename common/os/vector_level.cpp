#include "common/os/vector_level.hpp"

#include <cstdlib>
#include <string_view>

namespace stoker {
namespace {

VectorLevel detect_vector_level() {
#if defined(__x86_64__)
  const char* setting = std::getenv("STOKER_VECTOR");
  const std::string_view cap = setting == nullptr ? "" : setting;
  // Every processor with AVX2 has F16C.
  if (cap == "portable" || !__builtin_cpu_supports("avx2")) return VectorLevel::kPortable;
  const bool has_avx512 = __builtin_cpu_supports("avx512bw") &&
                          __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  return has_avx512 && cap != "avx2" ? VectorLevel::kAvx512 : VectorLevel::kAvx2;
#else
  return VectorLevel::kPortable;
#endif
}

}  // namespace

VectorLevel vector_level() {
  static const VectorLevel level = detect_vector_level();
  return level;
}

}  // namespace stoker
