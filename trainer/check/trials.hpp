// The trials that the check of a device is made of. `reference` is a back end on the host.
#pragma once

#include <optional>
#include <string>

#include "trainer/device/backend.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/step.hpp"

namespace stoker::trainer {

// What was wrong, in words, if anything was.
using Flaw = std::optional<std::string>;

// Batches from a page-locked ring and from elsewhere.
Flaw try_uploads(Backend& device);

// Of a MapKernel, which `run` runs over those arrays. The reference gets a copy of its inputs.
Flaw try_kernel(Backend& device, Backend& reference, const Step& step,
                std::span<void* const> arrays, const std::function<void()>& run);

// Of any other step, on seeded operands. Libraries choose their algorithms by size, so the device
// has the step's own, with a few samples repeated. Each copy must come to what the reference makes
// of those few.
Flaw try_library_step(Backend& device, Backend& reference, const Step& step);

enum class Capture : std::uint8_t { kAgrees, kRefused, kDiffers };

// A step as plain calls, against the replay of one that was recorded in another state.
Capture try_capture(Backend& device, const Network& network, const Objective& objective,
                    const StepForm& form, LearnedState start);

}  // namespace stoker::trainer
