// What the trials compute on. It is the same in every run.
#pragma once

#include "trainer/device/backend.hpp"
#include "trainer/model/step.hpp"

namespace stoker::trainer {

// Evenly spread, and a function of `key`.
std::vector<float> noise(std::uint32_t key, std::size_t count, float least, float most);

// The initial ones, but none is 0 or 1, which would hide mistakes.
std::vector<float> seeded_weights(const Parameters& parameters);

// The arrays of a batch that passes the step's checks.
std::vector<DeviceArray> seeded_batch(Backend& backend, const StepForm& form,
                                      std::span<const ValueCheck> checks);

template <typename Value>
DeviceArray copy_to(Backend& backend, const std::vector<Value>& values) {
  DeviceArray array = backend.allocate(values.size() * sizeof(Value));
  backend.write(as_bytes(std::span(values)), array.get());
  return array;
}

}  // namespace stoker::trainer
