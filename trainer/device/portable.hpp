// The kernel headers are compiled twice, by the host's compiler and by nvcc, so the CPU's tests
// cover the GPU's formulas. They keep to C++17 and to the C math functions, which both sides have.
#pragma once

#include <cmath>
#include <cstddef>

#ifdef __CUDACC__
#define STOKER_PORTABLE __host__ __device__
#else
#define STOKER_PORTABLE
#endif

namespace stoker::trainer {

struct FloatPair {
  float first;
  float second;
};

STOKER_PORTABLE inline float sign_of(float x) {
  return x == 0 ? 0 : copysignf(1, x);
}

}  // namespace stoker::trainer
