// A kernel is a struct with a `count`, and an operator() that a back end calls for each index below
// it, in any order and in parallel. To add one, write the struct and list it here.
//
// It may have a `width`, where an index stands for a row of that many values. Its operator() may
// then take a row and a column, and is called for each pair. With `kind` and `kLastKind`, the CPU
// compiles a loop for each value of an enumeration.
#pragma once

#include <type_traits>
#include <variant>

#include "trainer/device/activation_kernels.hpp"
#include "trainer/device/array_kernels.hpp"
#include "trainer/device/channel_kernels.hpp"
#include "trainer/device/optimizer_kernels.hpp"
#include "trainer/device/pooling_kernels.hpp"
#include "trainer/device/recurrent_kernels.hpp"
#include "trainer/device/score_kernels.hpp"

namespace stoker::trainer {

using Kernel =
    std::variant<Activate, ActivateBackward, Rectify, RectifyBackward, Softmax, SoftmaxBackward,
                 ConvertToFloat, Fill, AddTo, Combine, AddBias, Transpose, Reframe, Rescale,
                 FinishMoments, TrackStatistics, MovingGains, Normalize, NormalizeBackward,
                 LeakByChannel, Drop, PoolSlices, JoinSlices, PoolBackward, LstmStep,
                 LstmStepBackward, GruStep, GruStepBackward, SwapTime, MoveGates, ClipNorm,
                 ClipValues, MomentumUpdate, RmsPropUpdate, AdamUpdate>;

// These return a float for each index, and the back end adds them up.
using SumKernel = std::variant<ScoreRows, CountOutside, Penalize, SumSquares>;

// These return two floats for each row and column, and the back end adds up each column's.
using ColumnKernel =
    std::variant<ColumnValues, ColumnMoments, NormalizationSlopes, LeakSlopes, CountAbove>;

template <typename K>
inline constexpr bool kTakesColumns = std::is_invocable_v<const K&, std::size_t, std::size_t>;

}  // namespace stoker::trainer
