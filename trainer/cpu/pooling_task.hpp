#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// In float32. oneDNN's takes several times as long over channels-last data, and hides a NaN.
std::unique_ptr<Task> make_pooling_task(const Pooling& pooling);

}  // namespace stoker::trainer
