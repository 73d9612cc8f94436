#pragma once

#include "trainer/graph/plan.hpp"

namespace stoker::trainer {

inline constexpr std::size_t aligned_bytes(std::size_t bytes) {
  constexpr std::size_t kAlignmentBytes = 256;
  return (bytes + kAlignmentBytes - 1) / kAlignmentBytes * kAlignmentBytes;
}

// Gives each buffer of the arena its offset, and returns the arena's size. Buffers that don't live
// together share memory, and a kernel writes over an input that it is the last to read.
std::size_t plan_memory(Plan& plan);

}  // namespace stoker::trainer
