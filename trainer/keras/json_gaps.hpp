// Refuses a model's JSON where it leaves open what the model computes.
#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "trainer/keras/model_source.hpp"

namespace stoker::trainer {

// JSON has no version, but an earlier Keras leaves out keys that 3.16 always writes.
inline bool is_written_before_316(const Json& json) {
  if (!json.is_structured()) return false;
  const auto lacks = [&](const char* class_name, const char* key) {
    return json.contains("registered_name") && json.value("class_name", Json()) == class_name &&
           !json.value("config", Json()).contains(key);
  };
  return lacks("InputLayer", "optional") || lacks("GlorotUniform", "input_axes") ||
         std::any_of(json.begin(), json.end(), is_written_before_316);
}

inline void require_statistics(const Layer& layer) {
  if (layer.kind->name != "Normalization") return;
  const Json config = Json::parse(layer.config);
  if (config.contains("mean") && !config["mean"].is_null()) return;
  throw SpecError(fmt::format(
      R"({} has no statistics, since JSON doesn't hold those of adapt. Start from model.save("NAME.keras"), or give it "mean" and "variance".)",
      layer.subject()));
}

inline void refuse_doubtful_pin(const Layer& layer) {
  if (layer.uses_batch_statistics() || layer.kind->has(kSavesOnlyGivenTraining)) return;
  if (std::ranges::none_of(layer.calls, &Call::is_pinned)) return;
  throw SpecError(fmt::format(
      R"({} is called with "training": false, which Keras obeys from 3.16 on and saves unasked before. JSON has no version, so start from model.save("NAME.keras"), or remove that key to train with its randomness.)",
      layer.subject()));
}

inline void refuse_gaps_in(const Layer& layer) {
  require_statistics(layer);
  refuse_doubtful_pin(layer);
  if (layer.wrapped) refuse_gaps_in(*layer.wrapped);
  if (layer.model) std::ranges::for_each(layer.model->layers, refuse_gaps_in);
}

inline void refuse_gaps_of_json(const ModelSource& model) {
  if (model.description().at("keras_version") != Json("")) return;
  const bool may_mean_pins = !is_written_before_316(model.json());
  const Architecture read =
      parse_architecture(JsonValue(model.json(), "model"), false, may_mean_pins);
  std::ranges::for_each(read.layers, refuse_gaps_in);
}

}  // namespace stoker::trainer
