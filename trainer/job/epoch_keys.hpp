// The keys of a job that say what happens at the end of an epoch.
#pragma once

#include "trainer/job/job.hpp"

namespace stoker::trainer {

EpochSchedule parse_validation_freq(const JsonValue& value);
ModelsToKeep parse_keep_models(const JsonValue& value);

// These take a job whose objective, "validation" and "validation_freq" are known.
EarlyStopping parse_early_stopping(const JsonValue& keys, const Job& job);
PlateauRule parse_plateau_rule(const JsonValue& keys, const Job& job);

// Adds those that the job has, spelt out.
void add_epoch_keys(const Job& job, Json& keys);

}  // namespace stoker::trainer
