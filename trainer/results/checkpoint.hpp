// All that --resume needs, in one HDF5 file. docs/training.md describes the format.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "trainer/fit/pass_sums.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/parameters.hpp"
#include "trainer/results/history.hpp"

namespace stoker::trainer {

inline constexpr std::int64_t kCheckpointVersion = 2;

// The settings that a resumed run must share with the first, as text by job key.
using RunIdentity = std::map<std::string, std::string>;

// How far a run has come: whole epochs, and then steps of the next.
struct Place {
  std::uint64_t epochs = 0;
  std::uint64_t steps = 0;
  std::uint64_t validation_steps = 0;

  bool operator==(const Place&) const = default;
};

struct StreamProgress {
  PassSums sums;             // of the epoch under way
  std::string stream_state;  // JSON text
};

struct Checkpoint {
  LearnedState learned;
  History history;
  std::vector<float> best_weights;  // only under "restore_best_weights"
  StreamProgress train;
  StreamProgress validation;
  std::uint64_t skipped_batches = 0;  // of train's passes, which another order cut short
  std::size_t ranks = 1;
  std::optional<std::uint64_t> asked_batch_size;  // the job's, unless that is the whole batch

  Place place() const { return {epochs_in(history), train.sums.steps, validation.sums.steps}; }
};

bool is_finite(const LearnedState& learned);

// `model` is a ModelSource's description.
std::string checkpoint_bytes(const Checkpoint& checkpoint, const Parameters& parameters,
                             const RunIdentity& identity, const std::string& model);

// Refuses a newer format, and a checkpoint of a run with another identity.
Checkpoint read_checkpoint(const std::filesystem::path& path, const Parameters& parameters,
                           const RunIdentity& identity);

// Empty if it has none.
std::string model_in_checkpoint(const std::filesystem::path& path);

struct RunBatch {
  std::uint64_t total;  // of all its ranks
  std::uint64_t asked;  // the job's "batch_size"
};
RunBatch batch_in_checkpoint(const std::filesystem::path& path);

// What a rank needs of it that takes its weights from another: as text, and back.
std::string progress_text(const Checkpoint& checkpoint);
Checkpoint parse_progress_text(const std::string& text);

// The text of history.json.
std::string history_text(const History& history);

}  // namespace stoker::trainer
