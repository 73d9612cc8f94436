// A 3 x 3 convolution by Winograd's F(4 x 4, 3 x 3), which takes a quarter of the multiplications.
// Tiles of the data and the kernel are each turned into 36 values, among which the convolution is
// 36 matrix products. Its rounding errors are a few times those of plain sums.
#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// In float32. Null where it doesn't apply, or would be no faster.
std::unique_ptr<Task> make_winograd_task(const Convolution& convolution);

}  // namespace stoker::trainer
