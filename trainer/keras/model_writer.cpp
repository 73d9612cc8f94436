#include "trainer/keras/model_writer.hpp"

#include <fmt/format.h>

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "trainer/files/zip_archive.hpp"
#include "trainer/keras/measures.hpp"
#include "trainer/keras/optimizer_state.hpp"
#include "trainer/keras/optimizers.hpp"
#include "trainer/keras/python_json.hpp"
#include "trainer/keras/weight_file.hpp"

namespace stoker::trainer {
namespace {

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

// JSON written by hand may leave out what Keras insists on. A wrapped layer or a cell freezes with
// its wrapper.
void complete_for_keras(Json& config, bool trainable) {
  if (!trainable) config["trainable"] = false;
  const auto complete_object = [&](Json& value, bool is_layer) {
    if (!value.is_object() || !value.contains("class_name")) return;
    if (value["config"].is_null()) value["config"] = Json::object();
    if (!is_layer) return;
    value["module"] = "keras.layers";
    complete_for_keras(value["config"], trainable);
  };
  for (const auto& [key, value] : config.items()) {
    complete_object(value, key.ends_with("layer") || key == "cell");
    if (key != "cells") continue;
    for (Json& cell : value) complete_object(cell, true);
  }
}

// Keras's loader numbers a shared layer's calls through all models, in the order of making them.
class SharedCalls {
 public:
  explicit SharedCalls(const Architecture& model) { load(model, false); }

  std::size_t first_in(const Architecture& model, const Layer& layer) const {
    return layer.is_shared ? firsts_.at({&model, layer.weight_group}) : 0;
  }

 private:
  // Within a wrapper or a Sequential model, Keras puts off building a Sequential one.
  void load(const Layer& layer, bool is_put_off) {
    if (layer.wrapped) load(*layer.wrapped, true);
    if (layer.model && loaded_.insert(layer.model.get()).second) load(*layer.model, is_put_off);
  }

  void load(const Architecture& model, bool is_put_off) {
    is_put_off |= model.sequential;
    const std::size_t outer = unbuilt_.size();
    for (const Layer& layer : model.layers) {
      load(layer, is_put_off);
      if (!is_put_off) build_from(outer);
    }
    unbuilt_.push_back(&model);
    if (!model.sequential) build_from(outer);
  }

  void build_from(std::size_t first) {
    for (const Architecture* model : std::span(unbuilt_).subspan(first)) {
      for (const Layer& layer : model->layers) {
        if (!layer.is_shared) continue;
        firsts_[{model, layer.weight_group}] = made_[layer.weight_group];
        made_[layer.weight_group] += layer.calls.size();
      }
    }
    unbuilt_.resize(first);
  }

  std::set<const Architecture*> loaded_;
  std::vector<const Architecture*> unbuilt_;
  std::map<std::string, std::size_t> made_;  // by weight group
  std::map<std::pair<const Architecture*, std::string>, std::size_t> firsts_;
};

class ConfigWriter {
 public:
  ConfigWriter(const Architecture& architecture, const Network& network)
      : outermost_(architecture), network_(network), shared_calls_(architecture) {}

  Json model_json(const Architecture& model, const std::string& name) const {
    Json config{{"name", name}, {"trainable", true}, {"layers", Json::array()}};
    for (const Layer& layer : model.layers) {
      Json json = layer_json(layer);
      if (layer.is_input() && !complete_input(model, json["config"])) continue;
      if (!model.sequential) {
        json["name"] = layer.name;
        json["inbound_nodes"] = calls_json(model, layer);
      }
      config["layers"].push_back(std::move(json));
    }
    if (model.sequential) {
      Json json = keras_object_json("keras", "Sequential", config);
      const Json shape = config["layers"][0]["config"].value("batch_shape", Json());
      if (!shape.is_null()) json["build_config"]["input_shape"] = shape;
      return json;
    }
    config["input_layers"] = ports_json(model, model.inputs);
    config["output_layers"] = ports_json(model, model.outputs);
    Json json = keras_object_json("keras.src.models.functional", "Functional", config);
    json["registered_name"] = "Functional";
    return json;
  }

 private:
  Json layer_json(const Layer& layer) const {
    Json json = layer.model ? model_json(*layer.model, layer.name) : plain_layer_json(layer);
    if (layer.is_shared) json["shared_object_id"] = layer.weight_group;
    return json;
  }

  Json plain_layer_json(const Layer& layer) const {
    Json config = Json::parse(layer.config);
    if (!layer.refuses_name) config["name"] = layer.name;
    if (layer.kind->is_operation()) {
      return keras_object_json(layer.kind->module, layer.kind->name, config);
    }
    // These take no "trainable".
    complete_for_keras(config, layer.trainable || layer.kind->name.starts_with("SpatialDropout"));
    if (layer.kind->name == "Rescaling" && config["offset"].is_null()) config["offset"] = 0;
    if (layer.wrapped) config["layer"] = layer_json(*layer.wrapped);
    return keras_object_json("keras.layers", layer.kind->name, config);
  }

  // False for a Sequential model in another that has no shape. Keras builds it at its first call.
  bool complete_input(const Architecture& model, Json& config) const {
    if (!config["batch_shape"].is_null()) return true;
    Json shape = config["shape"];
    if (shape.is_null() && &model != &outermost_) return false;
    if (shape.is_null()) shape = network_.inputs.front().shape;
    config["batch_shape"] = with_batch_axis(shape);
    config.erase("shape");
    return true;
  }

  // Keras works out each tensor's shape and type anew as it loads them.
  Json calls_json(const Architecture& model, const Layer& layer) const {
    Json calls = Json::array();
    for (const Call& call : layer.calls) {
      if (call.reads.empty()) continue;
      calls.push_back(call_json(call, [&](const Argument& tensor) {
        const Json config{{"shape", Json::array({nullptr})},
                          {"dtype", "float32"},
                          {"keras_history", reference(model, call.reads[tensor.read])}};
        return Json{{"class_name", "__keras_tensor__"}, {"config", config}};
      }));
    }
    return calls;
  }

  Json reference(const Architecture& model, const ResultId& id) const {
    const Layer& layer = model.layers[id.layer];
    return Json::array({layer.name, shared_calls_.first_in(model, layer) + id.call, id.output});
  }

  Json ports_json(const Architecture& model, const Ports& ports) const {
    Json references = Json::array();
    for (ResultId source : ports.sources) {
      if (model.layers[source.layer].is_functional()) ++source.call;
      references.push_back(reference(model, source));
    }
    return shaped_like(ports, references);
  }

  const Architecture& outermost_;
  const Network& network_;
  SharedCalls shared_calls_;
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
  Json config =
      ConfigWriter(architecture, model.network).model_json(architecture, architecture.name);
  config["compile_config"] = compile_config_json(objective, architecture.outputs);
  // The first version that means by the file what we do.
  const Json metadata{{"keras_version", architecture.is_before_316 ? "3.0.0" : "3.16.0"},
                      {"stoker_version", STOKER_VERSION}};

  // libhdf5's own image is gone before the archive takes its room.
  const std::string weight_file = [&] {
    Hdf5File file = Hdf5File::create("model.weights.h5");
    // The model's own, without which early releases of Keras 3 load nothing.
    file.add_group("vars");
    write_weights(file, "", model.parameters(), weights);
    write_optimizer_state(file, model, objective.optimizer, state);
    return file.bytes();
  }();
  return make_zip(std::array{ZipMember{"metadata.json", dump_json(metadata)},
                             ZipMember{"config.json", dump_python_json(config)},
                             ZipMember{"model.weights.h5", weight_file}});
}

}  // namespace stoker::trainer
