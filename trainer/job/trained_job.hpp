// A job after training, as `stoker evaluate` and `stoker predict` see it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "trainer/job/job.hpp"

namespace stoker::trainer {

enum class Targets : bool { kUnused, kUsed };

// An output's target, for predicting, where the data may lack it.
struct TrainedTarget {
  std::string name;                // in the job's "targets"
  FieldSpec trained;               // as training resolved it
  bool is_reshaped = true;         // by the job's own "shape", for all that is known
  std::optional<FieldSpec> field;  // as the stream to run over would read it
  std::string why_absent;
};

struct TrainedJob {
  // Its model is the model.keras in its "output". Its `test` is the stream to run over, with only
  // the fields that are used, and with the statistics that training measured.
  Job job;
  std::string on;  // "validation", "test", or a file
  std::vector<std::string> warnings;
  // The data and the starting model, of the job as it is and as it was trained. Some are globs.
  std::vector<std::filesystem::path> sources;
  std::vector<StreamSpec> streams;     // as the job has them, and "train" as it was
  std::vector<TrainedTarget> targets;  // for each output, under Targets::kUnused

  bool is_on_file() const { return on != "validation" && on != "test"; }
};

// An empty `on` is "test" if the job has one, else "validation". A file's relative path starts at
// the working directory. Without targets, the stream has each sample once, in the order of the
// rows.
TrainedJob read_trained_job(const std::filesystem::path& job_file, std::string on, Targets targets);

}  // namespace stoker::trainer
