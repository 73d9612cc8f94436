// Divides the cores between the trainer and the workers. Pure: `allowed` is all there is.
#pragma once

#include <optional>

#include "common/spec/stream_spec.hpp"

namespace stoker::trainer {

// Fills in what the training stream leaves unsaid. `trainer_cpus` are the job's own "cpus".
void place_workers_beside_trainer(StreamSpec& train, const std::optional<CpuList>& trainer_cpus,
                                  const CpuList& allowed, bool trains_on_cpu);

// The trainer's cores where the job names none.
CpuList cores_left_to_trainer(const CpuList& worker_cpus, const CpuList& allowed);

}  // namespace stoker::trainer
