// Proves a device on a job's own steps, before the job trusts it.
//
// Each operation runs on the device and on the CPU from the same operands. Run as a chain they
// could not be compared closely: rounding tips a ReLU or a maximum, and a deep net magnifies that.
#pragma once

#include <functional>
#include <set>

#include "common/os/clock.hpp"
#include "trainer/check/trials.hpp"

namespace stoker::trainer {

// The device refused an operation, or got it wrong. The message names the operation.
class UnsoundDevice : public Error {
 public:
  using Error::Error;
};

struct DeviceCheck {
  std::size_t operations = 0;  // those that are alike count once
  Seconds elapsed{};
  Capture capture = Capture::kRefused;  // unless it agrees, steps are to be plain calls
};

// Of a device that computes on the host, it tries only the libraries' steps in bfloat16: the rest
// is the reference itself. Calls `between` after each trial. Throws UnsoundDevice or DeviceFull.
DeviceCheck check_device(Backend& device, const Network& network, const Objective& objective,
                         const std::set<StepForm>& forms, const std::function<void()>& between);

}  // namespace stoker::trainer
