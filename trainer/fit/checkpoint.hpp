// All that --resume needs, in one HDF5 file. docs/training.md describes the format.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "trainer/fit/history.hpp"
#include "trainer/model/graph.hpp"
#include "trainer/model/learned_state.hpp"

namespace stoker::trainer {

inline constexpr std::int64_t kCheckpointVersion = 1;

// The settings that a resumed run must share with the first, as text by job key.
using RunIdentity = std::map<std::string, std::string>;

struct Checkpoint {
  LearnedState learned;
  History history;
  std::vector<float> best_weights;  // only under "restore_best_weights"
};

std::string checkpoint_bytes(const Checkpoint& checkpoint, const Graph& graph,
                             const RunIdentity& identity);

// Refuses a newer format, and a checkpoint of a run with another identity.
Checkpoint read_checkpoint(const std::filesystem::path& path, const Graph& graph,
                           const RunIdentity& identity);

// The text of history.json.
std::string history_text(const History& history);

}  // namespace stoker::trainer
