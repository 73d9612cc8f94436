// Proves a device on a job's own step, before the job trusts it.
//
// Each operation of the step runs on the device and on the CPU from the same seeded operands. Run
// as a chain they could not be compared closely: rounding tips a ReLU or a maximum, a deep net
// magnifies that, and a bias that starts at zero hides its own mistakes.
#pragma once

#include <functional>
#include <set>
#include <utility>

#include "common/os/clock.hpp"
#include "trainer/model/graph.hpp"
#include "trainer/model/objective.hpp"

namespace stoker::trainer {

// The device refused an operation, or got it wrong. The message names the operation.
class UnsoundDevice : public Error {
 public:
  using Error::Error;
};

// The job's sizes of batch, each with whether it is trained on.
using BatchSizes = std::set<std::pair<std::size_t, bool>>;

struct DeviceCheck {
  std::size_t operations = 0;
  Seconds elapsed{};
};

// Calls `between` after each trial. Throws UnsoundDevice or DeviceFull.
DeviceCheck check_device(Backend& device, const Graph& graph, const Objective& objective,
                         const BatchSizes& sizes, const std::function<void()>& between);

}  // namespace stoker::trainer
