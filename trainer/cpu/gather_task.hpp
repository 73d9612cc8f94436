#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

std::unique_ptr<Task> make_gather_task(const Gather& gather);

}  // namespace stoker::trainer
