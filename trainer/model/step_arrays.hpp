// The arrays that a step's programs are given. What changes from step to step lies in them, since a
// recorded step has its arguments frozen.
#pragma once

#include "trainer/graph/operation.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

enum StepArray : std::uint8_t {
  kWeightArray,
  kGradientArray,
  kMessageArray,  // words from the host: see MessageWord
  kResultArray,   // floats for the host
  kFirstSlotArray,
  kFirstBatchArray = kFirstSlotArray + kOptimizerSlots.size(),
};

enum MessageWord : std::uint8_t {
  kLearningRateWord,
  kStepSizeWord,  // Adam's, with its bias correction
  kFirstKeyWord,  // two for each random layer
};

inline Slot word_of(std::size_t array, std::size_t word) {
  return {array, word * sizeof(float)};
}

}  // namespace stoker::trainer
