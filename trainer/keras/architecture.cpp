#include "trainer/keras/architecture.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/layer_order.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kMostLayers = 4096;
constexpr std::size_t kMostCalls = 4 * kMostLayers;

std::string numbered(std::string_view stem, std::size_t number) {
  return number == 0 ? std::string(stem) : fmt::format("{}_{}", stem, number);
}

// The first of "dense", "dense_1", ... that isn't taken.
std::string take_free_name(std::string_view stem, std::set<std::string>& taken) {
  for (std::size_t number = 0;; ++number) {
    if (taken.insert(numbered(stem, number)).second) return numbered(stem, number);
  }
}

std::optional<std::string> given_name(const JsonValue& entry) {
  const auto config = entry.find("config");
  auto name = entry.find("name");
  if (!name && config) name = config->find("name");
  if (!name) return std::nullopt;
  if (name->text().empty() || name->text().find('/') != std::string::npos) {
    name->refuse("a name without \"/\"");
  }
  return name->text();
}

OpenShape parse_open_shape(const JsonValue& value, bool has_batch_axis) {
  const std::vector<JsonValue> items = value.items();
  if (has_batch_axis && items.empty()) value.refuse("a list that starts with null, for the batch");
  OpenShape shape;
  for (const JsonValue& item : std::span(items).subspan(has_batch_axis ? 1 : 0)) {
    const bool open = dump_json(item.json()) == "null";
    shape.push_back(open ? std::nullopt : std::optional(item.whole_number(1)));
  }
  return shape;
}

OpenShape parse_input_layer(LayerOptions& options) {
  options.require_default("sparse", "false");
  options.require_default("ragged", "false");
  options.require_default("optional", "false");
  if (const auto shape = options.find("shape")) return parse_open_shape(*shape, false);
  return parse_open_shape(options.at("batch_shape"), true);
}

DType parse_input_dtype(LayerOptions& options) {
  const auto given = options.find("dtype");
  if (!given || given->is_object()) {
    options.require_float32();
    return DType::kFloat32;
  }
  const auto dtype = dtype_named(given->text());
  if (!dtype || dtype_kind(*dtype) == NumberKind::kComplex) options.refuse("dtype");
  return *dtype;
}

void parse_layer(const JsonValue& entry, bool trainable, Layer& layer) {
  const auto config = entry.find("config");
  layer.config = config ? dump_json(config->json()) : "{}";
  LayerOptions options{{config, layer.subject()}, layer.draws_weights};
  options.skip("name");
  options.attempt([&] {
    entry.allow_keys({"class_name", "config", "name", "inbound_nodes", "module", "registered_name",
                      "build_config", "shared_object_id"});
  });
  const bool is_read_through = options.attempt([&] {
    if (layer.is_input()) {
      layer.calls.emplace_back();
      layer.input_dtype = parse_input_dtype(options);
      layer.input_shape = parse_input_layer(options);
      return;
    }
    layer.policy = options.policy();
    layer.trainable = options.boolean("trainable", trainable);
    layer.recipe = layer.kind->parse(options);
    layer.training_effect = options.training_effect;
  });
  is_read_through ? options.finish() : options.give_up();
}

// One whose class is unknown has no `kind`.
std::vector<Layer> parse_layers(const std::vector<JsonValue>& entries, bool from_archive,
                                bool is_built, bool trainable, Problems& problems) {
  std::set<std::string> taken;
  for (const JsonValue& entry : entries) {
    if (const auto name = given_name(entry); name && !taken.insert(*name).second) {
      throw SpecError(fmt::format("the model has two layers named \"{}\". Rename one.", *name));
    }
  }
  std::vector<Layer> layers;
  for (const JsonValue& entry : entries) {
    Layer& layer = layers.emplace_back();
    problems.attempt([&] {
      layer.name = given_name(entry).value_or("");
      layer.kind = &layer_class_of(entry);
      if (layer.name.empty()) layer.name = take_free_name(layer.kind->stem, taken);
      layer.draws_weights = !from_archive || !(is_built || entry.find("build_config"));
      parse_layer(entry, trainable, layer);
    });
  }
  return layers;
}

// A Sequential model that wasn't built has no InputLayer, and the data decides its shape.
void wire_sequential(Architecture& model) {
  std::vector<Layer>& layers = model.layers;
  if (!layers.front().is_input()) {
    std::set<std::string> taken;
    for (const Layer& layer : layers) taken.insert(layer.name);
    Layer input{&input_layer_class(), take_free_name(input_layer_class().stem, taken), "{}"};
    input.calls.emplace_back();
    layers.insert(layers.begin(), std::move(input));
  }
  for (std::size_t i = 1; i < layers.size(); ++i) {
    if (layers[i].is_input()) {
      throw SpecError(fmt::format("{} is not the first of a Sequential model. Move or remove it.",
                                  layers[i].subject()));
    }
    layers[i].calls = {{CallId{i - 1, 0}}};
  }
  model.inputs = {Ports::Form::kSingle, {layers.front().name}, {{0, 0}}};
  model.outputs = {Ports::Form::kSingle, {layers.back().name}, {{layers.size() - 1, 0}}};
}

bool is_reference(const JsonValue& value) {
  return value.is_list() && value.items().size() >= 3 && value.items()[1].is_number();
}

// ["layer", call, output]
CallId parse_reference(const JsonValue& value, const std::vector<Layer>& layers) {
  if (!is_reference(value)) value.refuse(R"(a layer's result, such as ["dense", 0, 0])");
  const std::vector<JsonValue> parts = value.items();
  const auto layer = std::ranges::find(layers, parts[0].text(), &Layer::name);
  if (layer == layers.end()) parts[0].refuse("the name of one of the model's layers");
  parts[2].whole_number(0, 0);
  if (parts.size() > 3) KerasOptions(parts[3], fmt::format("\"{}\"", value.path())).finish();
  return {static_cast<std::size_t>(layer - layers.begin()), parts[1].whole_number()};
}

// Before 3.16, Keras saves "training": false with each call of a Dropout or a recurrent layer, and
// `fit` overrides it. Otherwise it pins the layer to one mode, which is not implemented.
void check_call_keywords(const JsonValue& node, const Layer& layer, bool means_training_flags) {
  KerasOptions keywords(node.find("kwargs"), "a call of " + layer.subject());
  if (const auto training = keywords.find("training")) {
    const bool is_frozen =
        layer.training_effect == TrainingEffect::kBatchStatistics && !layer.trainable;
    const bool is_default =
        layer.training_effect == TrainingEffect::kDropout && !means_training_flags;
    if (layer.training_effect != TrainingEffect::kNone && !is_frozen &&
        (training->boolean() || !is_default)) {
      keywords.refuse("training");
    }
  }
  keywords.finish();
}

// Keras writes {"args": [tensors, or a list of them], "kwargs": {}}, and also reads a bare list of
// references, which is easier to write by hand.
std::vector<CallId> parse_call(const JsonValue& node, const Layer& layer,
                               const std::vector<Layer>& layers) {
  std::vector<CallId> reads;
  if (node.is_list()) {
    for (const JsonValue& item : node.items()) reads.push_back(parse_reference(item, layers));
  } else {
    node.allow_keys({"args", "kwargs"});
    for (const JsonValue& argument : node.at("args").items()) {
      for (const JsonValue& tensor :
           argument.is_list() ? argument.items() : std::vector{argument}) {
        if (!tensor.is_object() || !tensor.at("config").find("keras_history")) {
          throw Unimplemented(
              fmt::format("{} is called with a constant, which the trainer does not implement. Use "
                          "a Rescaling "
                          "layer, or train this model in Keras, fed by Loader.keras().",
                          layer.subject()),
              "a constant in a call of " + layer.subject(), "a constant");
        }
        reads.push_back(parse_reference(tensor.at("config").at("keras_history"), layers));
      }
    }
  }
  if (reads.empty()) node.refuse("a call with at least one input");
  return reads;
}

Ports parse_ports(const JsonValue& value, const std::vector<Layer>& layers) {
  Ports ports;
  if (value.is_object()) {
    ports.form = Ports::Form::kMap;
    std::map<std::string, CallId> sorted;
    for (const auto& [key, item] : value.members()) sorted[key] = parse_reference(item, layers);
    for (const auto& [key, source] : sorted) {
      ports.names.push_back(key);
      ports.sources.push_back(source);
    }
  } else {
    ports.form = is_reference(value) ? Ports::Form::kSingle : Ports::Form::kList;
    std::set<std::string> taken;
    for (const JsonValue& item : is_reference(value) ? std::vector{value} : value.items()) {
      ports.sources.push_back(parse_reference(item, layers));
      ports.names.push_back(take_free_name(layers[ports.sources.back().layer].name, taken));
    }
  }
  if (ports.sources.empty()) value.refuse("a list of one or more layers' results");
  return ports;
}

void wire_functional(Architecture& model, const std::vector<JsonValue>& entries,
                     KerasOptions& options, bool means_training_flags, Problems& problems) {
  std::size_t calls = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    Layer& layer = model.layers[i];
    if (layer.kind == nullptr || layer.is_input()) continue;
    for (const JsonValue& node : entries[i].at("inbound_nodes").items()) {
      if (++calls > kMostCalls) {
        throw SpecError(fmt::format("the model calls its layers more than {} times. Shrink it.",
                                    format_count(kMostCalls)));
      }
      problems.attempt([&] {
        if (node.is_object()) check_call_keywords(node, layer, means_training_flags);
        layer.calls.push_back(parse_call(node, layer, model.layers));
      });
    }
  }
  problems.throw_if_any();
  model.inputs = parse_ports(options.at("input_layers"), model.layers);
  model.outputs = parse_ports(options.at("output_layers"), model.layers);
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    const auto uses = std::ranges::count(model.inputs.sources, i, &CallId::layer);
    if (uses != (layer.is_input() ? 1 : 0)) {
      throw SpecError(fmt::format(
          R"({} is listed {} times in "input_layers". List each InputLayer once, and no other )"
          "layer.",
          layer.subject(), uses));
    }
  }
}

}  // namespace

std::string Layer::subject() const {
  return fmt::format("the layer \"{}\" ({})", name, kind->name);
}

std::optional<std::vector<Shape>> Architecture::fixed_input_shapes() const {
  std::vector<Shape> shapes;
  for (const CallId& source : inputs.sources) {
    const auto& open = layers[source.layer].input_shape;
    if (!open) return std::nullopt;
    Shape& shape = shapes.emplace_back();
    for (const auto& extent : *open) {
      if (!extent) return std::nullopt;
      shape.push_back(*extent);
    }
  }
  return shapes;
}

Architecture parse_architecture(const JsonValue& model, bool from_archive,
                                bool means_training_flags) {
  const std::string class_name = keras_class_of(model);
  model.allow_keys(
      {"class_name", "config", "module", "registered_name", "build_config", "compile_config"});
  Architecture result;
  result.sequential = class_name == "Sequential";
  if (!result.sequential && class_name != "Functional") {
    refuse_unimplemented(model, "model class", class_name,
                         std::vector<std::string>{"Sequential", "Functional"});
  }
  KerasOptions options(model.at("config"), "the model");
  const auto name = options.find("name");
  result.name = name ? name->text() : (result.sequential ? "sequential" : "functional");
  options.skip("build_input_shape");
  options.skip("dtype");  // its layers have their own

  const std::vector<JsonValue> entries = options.at("layers").items();
  if (entries.empty() || entries.size() > kMostLayers) {
    options.at("layers").refuse(fmt::format("a list of 1 to {} layers", kMostLayers));
  }
  const bool is_built = !result.sequential || keras_class_of(entries[0]) == "InputLayer";
  Problems problems;
  result.layers =
      parse_layers(entries, from_archive, is_built, options.boolean("trainable", true), problems);
  if (result.sequential) {
    problems.attempt([&] { options.finish(); });
    problems.throw_if_any();
    wire_sequential(result);
  } else {
    wire_functional(result, entries, options, means_training_flags, problems);
    options.finish();
  }
  order_layers(result);
  return result;
}

}  // namespace stoker::trainer
