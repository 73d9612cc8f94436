// A job file, as docs/training.md describes it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "common/spec/stream_spec.hpp"
#include "trainer/fit/early_stopping.hpp"
#include "trainer/fit/plateau.hpp"
#include "trainer/job/edition.hpp"
#include "trainer/keras/model_source.hpp"
#include "trainer/model/objective.hpp"
#include "trainer/results/kept_models.hpp"

namespace stoker::trainer {

struct DeviceChoice {
  enum class Kind : std::uint8_t { kAuto, kCpu, kCuda };
  Kind kind = Kind::kAuto;
  int number = 0;
  bool is_numbered = false;
  bool stands_in_for_gpu = false;  // the CPU, while the service tries a job that must wait
};

struct Job {
  ModelSource model;
  StreamSpec train;
  std::optional<StreamSpec> validation;
  std::optional<StreamSpec> test;
  std::vector<std::string> inputs;                         // a field for each of the model's inputs
  std::vector<std::string> targets;                        // and for each of its outputs
  std::vector<std::optional<std::string>> sample_weights;  // none, or perhaps one for each output
  Objective objective;
  std::optional<Precision> precision;  // unsaid, each layer's own
  Edition edition = Edition::kCurrent;
  bool continues_optimizer = false;  // the model's own, from the state in its file
  std::uint64_t epochs = 1;
  EpochSchedule validation_freq;
  std::optional<EarlyStopping> early_stopping;
  std::optional<PlateauRule> reduce_lr_on_plateau;
  std::optional<ModelsToKeep> keep_models;
  bool tensorboard = false;
  Seconds checkpoint_every{60};
  std::uint64_t seed = 0;
  DeviceChoice device;
  std::optional<CpuList> cpus;
  std::optional<std::size_t> threads;
  std::filesystem::path output;
  // No key sets these.
  std::size_t ranks = 1;                          // that train it together
  std::optional<std::uint64_t> asked_batch_size;  // where a resumed run has another for each

  // Those of the sample weights that a step reads: none without targets.
  std::vector<std::string> weight_fields() const;

  // The scores in the history: those of a step, then the same after "val_".
  std::vector<ScoreName> history_names() const;
};

// Refuses, at once, all that shows without opening data. Relative paths start at `file`'s
// directory.
Job parse_job(const Json& document, const std::filesystem::path& file, const KeptModel& kept = {},
              Edition edition = Edition::kCurrent);

// The job's "output", though the rest of it may be wrong.
std::filesystem::path output_of_job(const Json& document, const std::filesystem::path& file);

// Refuses an input or target that isn't among `fields`, the names of the stream `stream`.
void require_fields(const Job& job, const std::vector<std::string>& fields,
                    std::string_view stream);
// The same for a stream that isn't open. One without "fields" has them named only then.
void require_listed_fields(const Job& job, const StreamSpec& spec, std::string_view stream);

// For a stream that one process reads whole.
void drop_ranks(StreamSpec& spec);

}  // namespace stoker::trainer
