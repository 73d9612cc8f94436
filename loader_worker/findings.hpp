#pragma once

namespace stoker {

// For `stoker doctor`: libhdf5, the filters and io_uring, as a worker has them.
void send_worker_findings();

}  // namespace stoker
