#pragma once

#include "trainer/device/backend.hpp"

namespace stoker::trainer {

// Does a bfloat16 step by the float32 task `wide`, on copies of its arrays.
std::unique_ptr<Task> widen_task(Backend& backend, const Step& step, std::unique_ptr<Task> wide);

}  // namespace stoker::trainer
