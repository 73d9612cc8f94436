// Where a checkpoint leaves the streams, and whether they are still the streams that it was of.
#pragma once

#include <string>

#include "client/opening/stream.hpp"
#include "trainer/results/checkpoint.hpp"

namespace stoker::trainer {

std::uint64_t next_training_batch(const Checkpoint& checkpoint, const Stream& train);

// `validation` may be null. It is read in the epochs `validated`.
void note_positions(Checkpoint& checkpoint, const Stream& train, const Stream* validation,
                    const EpochSchedule& validated);

// Refuses other data, and another order of training, unless that comes of another number of
// `ranks`: then it returns false. Validation in another order, such as with another batch size,
// starts its round again. `origin` names the checkpoint.
bool compare_streams(Checkpoint& checkpoint, const Stream& train, const Stream* validation,
                     std::size_t ranks, const std::string& origin);

void restore_positions(const Checkpoint& checkpoint, Stream& train, Stream* validation,
                       const EpochSchedule& validated);

}  // namespace stoker::trainer
