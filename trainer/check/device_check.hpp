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
#include "trainer/device/backend.hpp"
#include "trainer/model/step.hpp"

namespace stoker::trainer {

// The device refused an operation, or got it wrong. The message names the operation.
class UnsoundDevice : public Error {
 public:
  using Error::Error;
};

struct DeviceCheck {
  std::size_t operations = 0;
  Seconds elapsed{};
};

// Calls `between` after each trial. Throws UnsoundDevice or DeviceFull.
DeviceCheck check_device(Backend& device, const Network& network, const Objective& objective,
                         const std::set<StepForm>& forms, const std::function<void()>& between);

}  // namespace stoker::trainer
