#include "trainer/keras/model_writer.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "trainer/files/zip_archive.hpp"
#include "trainer/keras/measures.hpp"
#include "trainer/keras/optimizer_state.hpp"
#include "trainer/keras/optimizers.hpp"
#include "trainer/keras/weight_file.hpp"

namespace stoker::trainer {
namespace {

// The version whose file format this is.
constexpr std::string_view kKerasVersion = "3.0.0";

// One value for each port, in the form in which the model has its ports.
Json shaped_like(const Ports& ports, Json values) {
  if (ports.form == Ports::Form::kSingle) return values.at(0);
  if (ports.form == Ports::Form::kList) return values;
  Json map = Json::object();
  for (std::size_t i = 0; i < ports.names.size(); ++i) map[ports.names[i]] = values.at(i);
  return map;
}

Json with_batch_axis(Json shape) {
  shape.insert(shape.begin(), nullptr);
  return shape;
}

// JSON written by hand may leave out what Keras insists on. A wrapped layer freezes with its
// wrapper.
void complete_for_keras(Json& config, bool trainable) {
  if (!trainable) config["trainable"] = false;
  for (const auto& [key, value] : config.items()) {
    if (!value.is_object() || !value.contains("class_name")) continue;
    if (value["config"].is_null()) value["config"] = Json::object();
    if (!key.ends_with("layer")) continue;
    value["module"] = "keras.layers";
    complete_for_keras(value["config"], trainable);
  }
}

class ConfigWriter {
 public:
  ConfigWriter(const Architecture& architecture, const BuiltModel& model)
      : architecture_(architecture), model_(model) {}

  Json model_json() const {
    Json config{{"name", architecture_.name}, {"trainable", true}, {"layers", Json::array()}};
    for (std::size_t i = 0; i < architecture_.layers.size(); ++i) {
      config["layers"].push_back(layer_json(i));
    }
    if (architecture_.sequential) {
      Json json = keras_object_json("keras", "Sequential", config);
      json["build_config"]["input_shape"] = config["layers"][0]["config"]["batch_shape"];
      return json;
    }
    config["input_layers"] = ports_json(architecture_.inputs);
    config["output_layers"] = ports_json(architecture_.outputs);
    Json json = keras_object_json("keras.src.models.functional", "Functional", config);
    json["registered_name"] = "Functional";
    return json;
  }

 private:
  Json layer_json(std::size_t index) const {
    const Layer& layer = architecture_.layers[index];
    Json config = Json::parse(layer.config);
    config["name"] = layer.name;
    complete_for_keras(config, layer.trainable);
    if (layer.kind->name == "Rescaling" && config["offset"].is_null()) config["offset"] = 0;
    if (layer.is_input() && config["batch_shape"].is_null()) {
      Json shape = config["shape"];
      if (shape.is_null()) shape = model_.sample_shapes.at({index, 0});
      config["batch_shape"] = with_batch_axis(shape);
      config.erase("shape");
    }
    Json json = keras_object_json("keras.layers", layer.kind->name, config);
    if (architecture_.sequential) return json;
    json["name"] = layer.name;
    json["inbound_nodes"] = Json::array();
    for (const auto& reads : layer.calls) {
      if (!reads.empty()) json["inbound_nodes"].push_back(call_json(layer, reads));
    }
    return json;
  }

  Json call_json(const Layer& layer, const std::vector<CallId>& reads) const {
    Json tensors = Json::array();
    for (const CallId& read : reads) {
      const Json config{{"shape", with_batch_axis(model_.sample_shapes.at(read))},
                        {"dtype", "float32"},
                        {"keras_history", reference(read)}};
      tensors.push_back({{"class_name", "__keras_tensor__"}, {"config", config}});
    }
    return {{"args", layer.kind->has(kTakesList) ? Json::array({tensors}) : tensors},
            {"kwargs", Json::object()}};
  }

  Json reference(const CallId& id) const {
    return Json::array({architecture_.layers[id.layer].name, id.call, 0});
  }

  Json ports_json(const Ports& ports) const {
    Json references = Json::array();
    for (const CallId& source : ports.sources) references.push_back(reference(source));
    return shaped_like(ports, references);
  }

  const Architecture& architecture_;
  const BuiltModel& model_;
};

}  // namespace

Json compile_config_json(const Objective& objective, const Ports& outputs) {
  Json losses = Json::array();
  Json weights = Json::array();
  Json metrics = Json::array();
  for (const OutputObjective& output : objective.outputs) {
    losses.push_back(measure_json(output.loss, true));
    weights.push_back(output.weight);
    Json& list = metrics.emplace_back(Json::array());
    for (const Measure& metric : output.metrics) list.push_back(measure_json(metric, false));
  }
  return {{"optimizer", optimizer_json(objective.optimizer)},
          {"loss", shaped_like(outputs, losses)},
          {"loss_weights", shaped_like(outputs, weights)},
          {"metrics", shaped_like(outputs, metrics)}};
}

std::string make_keras_file(const Architecture& architecture, const BuiltModel& model,
                            const Objective& objective, const LearnedState& state,
                            std::span<const float> weights) {
  Json config = ConfigWriter(architecture, model).model_json();
  config["compile_config"] = compile_config_json(objective, architecture.outputs);
  const Json metadata{{"keras_version", kKerasVersion}, {"stoker_version", STOKER_VERSION}};

  Hdf5File file = Hdf5File::create("model.weights.h5");
  write_weights(file, "", model.parameters(), weights);
  write_optimizer_state(file, model, objective.optimizer, state);
  return make_zip(std::array{ZipMember{"metadata.json", dump_json(metadata)},
                             ZipMember{"config.json", dump_json(config)},
                             ZipMember{"model.weights.h5", file.bytes()}});
}

}  // namespace stoker::trainer
