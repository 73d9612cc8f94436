#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// Shares a kernel out among the threads, in blocks that don't depend on their number. So neither do
// the results.
std::unique_ptr<Task> make_map_task(MapKernel kernel);

}  // namespace stoker::trainer
