// Headers that include this are compiled twice, by the host's compiler and by nvcc, so the CPU's
// tests cover the GPU's formulas. They keep to C++17 and to the C math functions.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define STOKER_PORTABLE __host__ __device__
#else
#define STOKER_PORTABLE
#endif

namespace stoker::trainer {

STOKER_PORTABLE inline std::uint32_t bits_of(float value) {
  std::uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

STOKER_PORTABLE inline float float_of(std::uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

}  // namespace stoker::trainer
