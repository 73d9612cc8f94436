// The optimizer's variables in Keras's weight file.
#pragma once

#include <string>

#include "trainer/files/hdf5_file.hpp"
#include "trainer/keras/built_model.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

void write_optimizer_state(Hdf5File& file, const BuiltModel& model,
                           const OptimizerSettings& settings, const LearnedState& state);

// Fills in the step and the slots. False, as in Keras, if the file has them for another number of
// weights, because layers were frozen or thawed after training.
bool read_optimizer_state(const Hdf5File& file, const BuiltModel& model,
                          const OptimizerSettings& settings, const std::string& origin,
                          LearnedState& state);

}  // namespace stoker::trainer
