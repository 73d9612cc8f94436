// A job's "model": a .keras file, or the JSON of `model.to_json()` in a file or in place.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "trainer/keras/built_model.hpp"
#include "trainer/keras/problems.hpp"
#include "trainer/model/learned_state.hpp"
#include "trainer/model/optimizer_settings.hpp"

namespace stoker::trainer {

class ZipArchive;

// What is read in place of the file that a job names, which may have changed or gone.
struct KeptModel {
  std::filesystem::path copy;  // of that file
  std::string description;     // or ModelSource::description(), as text; it has no weights
};

// The file that "model" names, unless it is the JSON itself. A relative path starts at `directory`.
std::optional<std::filesystem::path> model_file(const JsonValue& model,
                                                const std::filesystem::path& directory);

class ModelSource {
 public:
  ModelSource() = default;
  // Throws if it can't be read. What is wrong with its layers goes to `problems`.
  ModelSource(const JsonValue& model, const std::filesystem::path& directory, Problems& problems,
              const KeptModel& kept = {});

  const Architecture& architecture() const { return architecture_; }
  const Json& json() const { return *json_; }
  const std::optional<std::filesystem::path>& file() const { return file_; }
  // All but the weights, as JSON.
  Json description() const;

  void amend(const std::function<void(Json& compile_config)>& change);
  // What the model was compiled with, if it was.
  std::optional<JsonValue> compile_config() const;
  // Whether its file may hold the state of that optimizer.
  bool has_optimizer() const;

  // The weights that the file has, and others drawn from `seed`. With `optimizer`, which is the one
  // that it was compiled with, also that one's state; or else a warning of why not.
  LearnedState starting_state(const BuiltModel& model, std::uint64_t seed,
                              const OptimizerSettings* optimizer,
                              std::vector<std::string>& warnings) const;

 private:
  void read(const std::filesystem::path& path);

  std::optional<std::filesystem::path> file_;
  std::shared_ptr<const ZipArchive> archive_;  // kept open, so its weights go with its layers
  std::shared_ptr<const Json> json_;
  std::string keras_version_;  // of an archive; empty for JSON
  Architecture architecture_;
};

}  // namespace stoker::trainer
