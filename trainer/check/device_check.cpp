#include "trainer/check/device_check.hpp"

namespace stoker::trainer {

DeviceCheck check_device(Backend& /*device*/, const Network& /*network*/,
                         const Objective& /*objective*/, const std::set<StepForm>& /*forms*/,
                         const std::function<void()>& /*between*/) {
  throw UnsoundDevice("the check of a device is being ported.");
}

}  // namespace stoker::trainer
