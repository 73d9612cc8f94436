// A kernel is a struct with a `count`, and an operator() that a back end calls for each index below
// it, in any order and in parallel. To add one, write the struct and list it here.
//
// Two optional members help the CPU: `width`, where an index stands for a row of that many values,
// and `kind` with `kLastKind`, where a loop should be compiled for each value of an enumeration.
#pragma once

#include <variant>

#include "trainer/device/activation_kernels.hpp"
#include "trainer/device/array_kernels.hpp"
#include "trainer/device/score_kernels.hpp"

namespace stoker::trainer {

using Kernel = std::variant<Activate, ActivateBackward, Softmax, SoftmaxBackward, ConvertToFloat,
                            AddTo, AddBias, Transpose, Reframe, AdamUpdate>;

// These return a float for each index, and the back end adds them up.
using SumKernel = std::variant<ScoreRows, CountOutside>;

}  // namespace stoker::trainer
