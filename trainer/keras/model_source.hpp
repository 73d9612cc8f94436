// A job's "model": a .keras file, or the JSON of `model.to_json()` in a file or in place.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "trainer/keras/architecture.hpp"

namespace stoker::trainer {

class ModelSource {
 public:
  // A relative path starts at `directory`.
  ModelSource(const JsonValue& model, const std::filesystem::path& directory);

  const Architecture& architecture() const { return architecture_; }
  const Json& json() const { return *json_; }
  const std::optional<std::filesystem::path>& file() const { return file_; }

  // What the model was compiled with, if it was.
  std::optional<JsonValue> compile_config() const;

  // The file's weights, or else ones drawn from `seed`.
  std::vector<float> starting_weights(const Graph& graph, std::uint64_t seed) const;

 private:
  std::optional<std::filesystem::path> file_;
  std::shared_ptr<const Json> json_;
  Architecture architecture_;
};

}  // namespace stoker::trainer
