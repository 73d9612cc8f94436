#pragma once

namespace stoker::trainer {

// For `stoker doctor`: the GPU and its libraries, as a job would find them.
void send_trainer_findings();

}  // namespace stoker::trainer
