#include "trainer/findings.hpp"

#include <fmt/format.h>

#include "common/error.hpp"
#include "common/protocol/findings.hpp"
#include "trainer/device/cuda_module.hpp"

namespace stoker::trainer {

void send_trainer_findings() {
  if (!has_cuda_driver()) {
    return send_finding({"GPU", "none: NVIDIA's driver is not installed",
                         "Jobs train on the CPU. On a cluster, ask again on a GPU node; in a "
                         "container, start it with --nv or --gpus."});
  }
  std::unique_ptr<Backend> gpu;
  try {
    gpu = open_cuda_backend(0);
    send_finding({"GPU", fmt::format("{}; {} in all", gpu->description(), count_gpus())});
  } catch (const Error& error) {
    return send_finding({"GPU", "of no use to the native trainer", error.what()});
  }
  try {
    gpu->require_collectives();
    send_finding({"NCCL", "loads"});
  } catch (const Error& error) {
    send_finding({"NCCL", "missing, so a job takes one GPU", error.what()});
  }
}

}  // namespace stoker::trainer
