#include "trainer/keras/model_source.hpp"

#include <fmt/core.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/spec/stream_spec.hpp"
#include "trainer/files/zip_archive.hpp"
#include "trainer/keras/weight_file.hpp"

namespace stoker::trainer {
namespace {

std::string first_bytes(const std::filesystem::path& path) {
  std::string bytes(4, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

std::string archive_member(const std::filesystem::path& path, const char* name) {
  if (auto content = read_zip_member(path, name)) return std::move(*content);
  throw SpecError(fmt::format(R"({}: has no {}. Save the model with model.save("NAME.keras").)",
                              path.string(), name));
}

bool is_from_keras_3_16_or_later(const std::filesystem::path& archive) {
  const auto text = read_zip_member(archive, "metadata.json");
  if (!text) return false;
  const Json metadata = parse_json_text(*text, archive.string());
  const auto version = JsonValue(metadata, "metadata").find("keras_version");
  return version && strverscmp(version->text().c_str(), "3.16") >= 0;
}

}  // namespace

ModelSource::ModelSource(const JsonValue& model, const std::filesystem::path& directory) {
  bool is_archive = false;
  if (model.is_object()) {
    json_ = std::make_shared<Json>(model.json());
  } else if (!model.is_text() || model.text().empty()) {
    model.refuse("the path of a .keras or JSON file, or the JSON of model.to_json()");
  } else if (model.text().starts_with('{')) {
    json_ = std::make_shared<Json>(parse_json_text(model.text(), "\"model\""));
  } else {
    file_ = resolve_path(model.text(), directory);
    const std::string magic = first_bytes(*file_);
    if (magic == "\x89HDF") {
      throw SpecError(
          fmt::format("{}: is an HDF5 file, not a Keras 3 model. Save the model with "
                      R"(model.save("NAME.keras").)",
                      file_->string()));
    }
    is_archive = magic.starts_with("PK");
    json_ = std::make_shared<Json>(
        is_archive ? parse_json_text(archive_member(*file_, "config.json"), file_->string())
                   : read_json_file(*file_));
  }
  architecture_ = parse_architecture(JsonValue(*json_, "model"), is_archive,
                                     is_archive && is_from_keras_3_16_or_later(*file_));
}

std::optional<JsonValue> ModelSource::compile_config() const {
  return JsonValue(*json_, "model").find("compile_config");
}

std::vector<float> ModelSource::starting_weights(const Graph& graph, std::uint64_t seed) const {
  if (architecture_.draws_weights) return graph.initial_weights(seed);
  const std::string origin = file_->string();
  const auto weights = Hdf5File::from_bytes(archive_member(*file_, "model.weights.h5"), origin);
  return read_weights(weights, "", graph, origin);
}

}  // namespace stoker::trainer
