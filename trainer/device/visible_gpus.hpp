#pragma once

#include <vector>

#include "common/protocol/job_needs.hpp"

namespace stoker::trainer {

// As "cuda:N" numbers them. Only the driver knows what a container, a cgroup and CUDA's variables
// leave visible, so it is asked. That makes no context, and takes none of a GPU's memory.
std::vector<VisibleGpu> visible_gpus();

}  // namespace stoker::trainer
