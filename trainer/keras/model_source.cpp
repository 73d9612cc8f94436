#include "trainer/keras/model_source.hpp"

#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "common/arithmetic.hpp"
#include "common/spec/stream_spec.hpp"
#include "trainer/files/zip_archive.hpp"
#include "trainer/keras/optimizer_state.hpp"
#include "trainer/keras/python_json.hpp"
#include "trainer/keras/weight_file.hpp"

namespace stoker::trainer {
namespace {

constexpr std::string_view kFromKeras2 =
    R"(Load it in Keras 3, from an .h5 file if need be, and save it with model.save("NAME.keras").)";

std::string first_bytes(const std::filesystem::path& path) {
  std::string bytes(4, '\0');
  std::ifstream(path, std::ios::binary).read(bytes.data(), std::ssize(bytes));
  return bytes;
}

std::string required_member(const ZipArchive& archive, const char* name, std::uint64_t most_bytes) {
  if (auto content = archive.read(name, most_bytes)) return std::move(*content);
  throw SpecError(fmt::format(R"({}: has no {}. Save the model with model.save("NAME.keras").)",
                              archive.path().string(), name));
}

std::string keras_version_in(const Json& object, const std::string& origin) {
  const auto version = JsonValue(object, "model").find("keras_version");
  if (version && strverscmp(version->text().c_str(), "3") < 0) {
    throw SpecError(fmt::format("{}: is from Keras {}, and the trainer reads Keras 3's models. {}",
                                origin, version->text(), kFromKeras2));
  }
  return version ? version->text() : "3";
}

// Room for the weights and any optimizer's slots, even as float64, and for HDF5's own structures.
std::uint64_t most_weight_bytes(const BuiltModel& model) {
  return 64 * kMiB + 64 * model.parameters().count();
}

}  // namespace

std::optional<std::filesystem::path> model_file(const JsonValue& model,
                                                const std::filesystem::path& directory) {
  if (!model.is_text() || model.text().empty() || model.text().starts_with('{'))
    return std::nullopt;
  return resolve_path(model.text(), directory);
}

ModelSource::ModelSource(const JsonValue& model, const std::filesystem::path& directory,
                         Problems& problems, const KeptModel& kept)
    : file_(model_file(model, directory)) {
  if (file_ && !kept.description.empty()) {
    const Json description = parse_json_text(kept.description, "the checkpoint's model");
    keras_version_ = JsonValue(description, "").at("keras_version").text();
    json_ = std::make_shared<Json>(JsonValue(description, "").at("config").json());
  } else if (file_) {
    read(kept.copy.empty() ? *file_ : kept.copy);
  } else if (model.is_object()) {
    json_ = std::make_shared<Json>(model.json());
  } else if (model.is_text() && !model.text().empty()) {
    json_ = std::make_shared<Json>(parse_python_json(model.text(), "\"model\""));
  } else {
    model.refuse("the path of a .keras or JSON file, or the JSON of model.to_json()");
  }
  keras_version_in(*json_, file_.value_or("\"model\""));
  problems.attempt([&] {
    architecture_ = parse_architecture(JsonValue(*json_, "model"), !keras_version_.empty(),
                                       strverscmp(keras_version_.c_str(), "3.16") >= 0);
  });
}

void ModelSource::read(const std::filesystem::path& path) {
  const std::string magic = first_bytes(path);
  std::error_code absent;
  if (magic == "\x89HDF" || exists(path / "saved_model.pb", absent)) {
    throw SpecError(fmt::format("{}: is {}, as Keras 2 saved them, and not a Keras 3 model. {}",
                                file_->string(),
                                is_directory(path) ? "a SavedModel" : "an HDF5 file", kFromKeras2));
  }
  if (!magic.starts_with("PK")) {
    json_ = std::make_shared<Json>(parse_python_json(read_json_text(path), path.string()));
    return;
  }
  archive_ = std::make_shared<ZipArchive>(path);
  const std::string origin = file_->string();
  keras_version_ = keras_version_in(
      parse_json_text(archive_->read("metadata.json", kMiB).value_or("{}"), origin), origin);
  json_ = std::make_shared<Json>(
      parse_python_json(required_member(*archive_, "config.json", kLargestJsonBytes), origin));
}

Json ModelSource::description() const {
  return {{"keras_version", keras_version_}, {"config", *json_}};
}

void ModelSource::amend(const std::function<void(Json& compile_config)>& change) {
  if (!compile_config()) return;
  Json amended = *json_;
  change(amended["compile_config"]);
  json_ = std::make_shared<Json>(std::move(amended));
}

std::optional<JsonValue> ModelSource::compile_config() const {
  return json_ ? JsonValue(*json_, "model").find("compile_config") : std::nullopt;
}

bool ModelSource::has_optimizer() const {
  return !keras_version_.empty() && compile_config() && compile_config()->find("optimizer");
}

LearnedState ModelSource::starting_state(const BuiltModel& model, std::uint64_t seed,
                                         const OptimizerSettings* optimizer,
                                         std::vector<std::string>& warnings) const {
  const Parameters& parameters = model.parameters();
  if (keras_version_.empty()) return LearnedState::starting_from(parameters.initial_weights(seed));
  const std::string origin = file_->string();
  if (!archive_) throw SpecError(origin + ": has gone, and so has the checkpoint. Restore either.");
  const auto file = Hdf5File::from_bytes(
      required_member(*archive_, "model.weights.h5", most_weight_bytes(model)), origin);

  // A Sequential model that was never called still has the weights of the layers that were.
  LearnedState state{std::vector<float>(parameters.weight_floats)};
  for (std::size_t i = 0; i < parameters.weights.size(); ++i) {
    const Weight& weight = parameters.weights[i];
    if (model.may_be_drawn[i] && !file.shape(weight.path)) {
      initialize(weight.initializer, weight.shape, seed, i, weight.part_of(state.weights));
    } else {
      read_weight(file, weight.path, weight, origin, state.weights);
    }
  }
  if (optimizer != nullptr && !read_optimizer_state(file, model, *optimizer, origin, state)) {
    warnings.push_back(
        fmt::format("{}: its optimizer's state is for other trainable weights, so it starts "
                    "afresh, as in Keras.",
                    origin));
  }
  return state;
}

}  // namespace stoker::trainer
