#include "trainer/job/resolved_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "trainer/job/epoch_keys.hpp"
#include "trainer/keras/model_writer.hpp"
#include "trainer/keras/optimizers.hpp"

namespace stoker::trainer {
namespace {

// What differs from rank to rank is left unsaid, so that the job serves them all.
Json stream_json(const Job& job, const StreamSpec& spec) {
  Json json = stream_spec_json(spec);
  if (job.ranks == 1) return json;
  json["rank"] = "auto";
  json.erase("cpus");
  return json;
}

Json job_json(const Job& job) {
  Json json{{"train", stream_json(job, job.train)}};
  if (job.validation) json["validation"] = stream_json(job, *job.validation);
  if (job.test) json["test"] = stream_json(job, *job.test);
  json["model"] = job.model.file() ? Json(job.model.file()->string()) : job.model.json();
  json["inputs"] = job.inputs;
  json["targets"] = job.targets;
  json.update(compile_config_json(job.objective, job.model.architecture().outputs));
  if (job.continues_optimizer) json.erase("optimizer");  // to give one is to start it afresh
  Json::object_t class_weights;
  for (const auto& [number, weight] : job.objective.class_weights) {
    class_weights.emplace_back(std::to_string(number), weight);
  }
  if (!class_weights.empty()) json["class_weight"] = class_weights;
  for (const auto& field : job.sample_weights)
    json["sample_weight"].push_back(field ? Json(*field) : Json());
  if (job.precision) json["precision"] = name_of(*job.precision);
  json["epochs"] = job.epochs;
  add_epoch_keys(job, json);
  json["checkpoint_every"] = job.checkpoint_every.count();
  json["seed"] = job.seed;
  const bool on_gpu = job.device.kind == DeviceChoice::Kind::kCuda;
  json["device"] = on_gpu ? fmt::format("cuda:{}", job.device.number) : "cpu";
  if (job.ranks == 1) json["cpus"] = job.cpus.value();
  json["threads"] = job.threads.value();
  json["output"] = job.output.string();
  return json;
}

// Without what differs each time that Keras makes and saves the same model.
Json lasting_config(const Json& config) {
  if (!config.is_structured()) return config;
  if (config.is_array()) {
    Json items = Json::array();
    for (const Json& item : config) items.push_back(lasting_config(item));
    return items;
  }
  Json lasting = Json::object();
  for (const auto& [key, value] : config.items()) {
    if (key == "name" || key == "dtype" || key == "shared_object_id" || key == "build_config" ||
        key.ends_with("_initializer")) {
      continue;
    }
    lasting[key] = lasting_config(value);
  }
  return lasting;
}

Json layers_json(const Architecture& architecture);

Json result_json(const ResultId& id) {
  return id.output == 0 ? Json{id.layer, id.call} : Json{id.layer, id.call, id.output};
}

// What follows the reads is left out where it says nothing, as it is in older checkpoints.
Json layer_json(const Layer& layer) {
  const Json config = Json::parse(layer.config);
  Json reads = Json::array();
  Json arguments = Json::array();
  bool has_only_inputs = true;
  for (const Call& call : layer.calls) {
    for (const ResultId& read : call.reads) reads.push_back(result_json(read));
    arguments.push_back(call_json(call, [](const Argument&) { return Json("tensor"); }));
    has_only_inputs &= !call.is_pinned && std::ranges::all_of(call.arguments, [](auto& argument) {
      return !argument.is_keyword && argument.is_only_tensors();
    });
  }
  Json json{layer.kind->name, lasting_config(config), reads};
  if (!has_only_inputs) json.push_back(arguments);
  if (layer.kind->is_operation() && config.contains("dtype") && config["dtype"].is_string()) {
    json.push_back(config["dtype"]);
  }
  if (layer.is_shared) json.push_back(layer.weight_group);
  if (layer.wrapped) json.push_back(layer_json(*layer.wrapped));
  if (layer.model) {
    json.push_back(layers_json(*layer.model));
    for (const Ports* ports : {&layer.model->inputs, &layer.model->outputs}) {
      for (const ResultId& source : ports->sources) json.push_back(result_json(source));
    }
    for (const Layer& inner : layer.model->layers) json.push_back(inner.trainable);
  }
  return json;
}

Json layers_json(const Architecture& architecture) {
  Json layers = Json::array();
  for (const Layer& layer : architecture.layers) layers.push_back(layer_json(layer));
  const std::vector<ResultId>& outputs = architecture.outputs.sources;
  if (std::ranges::any_of(outputs, [](const ResultId& id) { return id.output > 0; })) {
    for (const ResultId& output : outputs) layers.push_back(result_json(output));
  }
  return layers;
}

}  // namespace

std::string resolved_job_text(const Job& job) {
  return dump_json(job_json(job), 2) + "\n";
}

RunIdentity run_identity(const Job& job, std::uint64_t training_samples) {
  Json json = job_json(job);
  RunIdentity identity{{"model", dump_json(layers_json(job.model.architecture()))},
                       {"train.files", fmt::format("{} samples", training_samples)},
                       {"validation", job.validation ? "given" : "none"}};
  for (const char* key : {"inputs", "targets", "loss", "loss_weights", "metrics"}) {
    identity[key] = dump_json(json[key]);
  }
  // These are left out at their defaults, as they are in checkpoints from before they existed.
  if (const std::string optimizer = optimizer_state_text(job.objective.optimizer);
      optimizer != "Adam") {
    identity["optimizer"] = optimizer;
  }
  for (const char* key :
       {"class_weight", "sample_weight", "validation_freq", "reduce_lr_on_plateau"}) {
    if (json.contains(key)) identity[key] = dump_json(json[key]);
  }
  if (std::ranges::any_of(job.model.architecture().layers, &Layer::draws_at_random)) {
    identity["seed"] = std::to_string(job.seed);
  }
  Json& train = json["train"];
  train["batch_size"] = job.train.batch_size * job.ranks;
  if (train["shuffle"] != "pooled")
    train["memory"] = train["mixing"] = nullptr;  // no say in the order
  for (const char* key : {"fields", "batch_size", "drop_last", "shuffle", "mixing", "memory",
                          "seed", "steps_per_epoch"}) {
    identity[fmt::format("train.{}", key)] = dump_json(train[key]);
  }
  // The checkpoint has only the weights that were best by the rule of its day.
  Json best_rule;
  if (job.early_stopping && job.early_stopping->restore_best_weights) {
    best_rule = json["early_stopping"];
    best_rule.erase("patience");
    best_rule.erase("baseline");
  }
  identity["early_stopping"] = dump_json(best_rule);
  return identity;
}

}  // namespace stoker::trainer
