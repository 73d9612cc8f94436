#include "trainer/keras/architecture.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layer_order.hpp"
#include "trainer/keras/weight_groups.hpp"
#include "trainer/keras/wiring.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kMostLayers = 4096;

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

// Keras goes back to mark a shared layer's first use, so there the mark follows the calls.
bool is_marked_as_it_was_saved(const JsonValue& entry) {
  bool is_marked = false;
  for (const auto& [key, value] : entry.members()) {
    if (key == "inbound_nodes") return is_marked;
    is_marked |= key == "shared_object_id";
  }
  return false;
}

bool has_no_name_from_keras(const JsonValue& entry) {
  const auto config = entry.find("config");
  return entry.at("module").text().starts_with("keras.src.") && config && !config->find("name");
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
  if (given->is_text("bfloat16")) return DType::kFloat32;  // which Keras's mixed policy puts there
  const auto dtype = dtype_named(given->text());
  if (!dtype || dtype_kind(*dtype) == NumberKind::kComplex) options.refuse("dtype");
  return *dtype;
}

// What a layer has from the model or wrapper that it is in.
struct Surroundings {
  std::string owners;
  bool trainable = true;
  bool is_built = false;
  std::size_t depth = 0;
};

class ModelReader {
 public:
  ModelReader(bool from_archive, bool is_since_316)
      : from_archive_(from_archive), is_since_316_(is_since_316) {}

  Architecture read_model(const JsonValue& entry, const LayerClass& kind, Surroundings around) {
    Architecture model{kind.name == "Sequential", from_archive_ && !is_since_316_};
    KerasOptions options(
        entry.at("config"),
        around.owners.empty() ? "the model" : fmt::format(R"(the model at "{}")", entry.path()));
    const auto name = options.find("name");
    model.name = name ? name->text() : kind.stem;
    options.skip("build_input_shape");
    options.skip("dtype");  // its layers have their own

    const std::vector<JsonValue> entries = options.at("layers").items();
    if (entries.empty() || entries.size() > kMostLayers) {
      options.at("layers").refuse(fmt::format("a list of 1 to {} layers", kMostLayers));
    }
    around.trainable = options.boolean("trainable", around.trainable);
    around.is_built |= !model.sequential || keras_class_of(entries[0]) == "InputLayer";
    Problems problems;
    model.layers = read_layers(entries, around, problems);
    if (model.sequential) {
      problems.attempt([&] { options.finish(); });
      problems.throw_if_any();
      wire_sequential(model);
    } else {
      wire_functional(model, entries, options, is_since_316_, problems);
      options.finish();
    }
    order_layers(model);
    return model;
  }

 private:
  // One whose class is unknown has no `kind`.
  std::vector<Layer> read_layers(const std::vector<JsonValue>& entries, const Surroundings& around,
                                 Problems& problems) {
    layers_ += entries.size();
    if (layers_ > kMostLayersInAll) {
      throw SpecError(fmt::format("the model and those in it have more than {} layers. Shrink it.",
                                  format_count(kMostLayersInAll)));
    }
    std::set<std::string> taken;
    for (const JsonValue& entry : entries) {
      if (const auto name = given_name(entry); name && !taken.insert(*name).second) {
        throw SpecError(fmt::format("the model has two layers named \"{}{}\". Rename one.",
                                    around.owners, *name));
      }
    }
    std::vector<Layer> layers;
    for (const JsonValue& entry : entries) {
      problems.attempt([&] { read_layer(entry, around, taken, layers.emplace_back()); });
    }
    return layers;
  }

  void read_layer(const JsonValue& entry, Surroundings around, std::set<std::string>& taken,
                  Layer& layer) {
    layer.name = given_name(entry).value_or("");
    layer.kind = &layer_class_of(entry);
    if (layer.name.empty()) layer.name = take_free_name(layer.kind->stem, taken);
    layer.owners = around.owners;
    if (const auto id = entry.find("shared_object_id")) layer.shared_id = dump_json(id->json());
    layer.is_later_use = is_marked_as_it_was_saved(entry);
    layer.refuses_name = layer.kind->is_operation() && has_no_name_from_keras(entry);
    around.is_built |= entry.find("build_config").has_value();
    around.owners += layer.name + "/";
    layer.draws_weights = !from_archive_ || !around.is_built;
    if (++around.depth > kDeepestModel) {
      throw SpecError(fmt::format(
          "the model nests models and wrappers more than {} deep. Flatten it.", kDeepestModel));
    }
    std::vector<std::string_view> keys{"class_name",    "config",          "name",
                                       "inbound_nodes", "module",          "registered_name",
                                       "build_config",  "shared_object_id"};
    if (layer.kind->has(kModel)) keys.emplace_back("compile_config");
    Problems problems;
    problems.attempt([&] { entry.allow_keys(keys); });
    problems.attempt([&] {
      if (!layer.kind->has(kModel)) return read_options(entry.find("config"), around, layer);
      layer.config = "{}";
      layer.model = std::make_shared<Architecture>(read_model(entry, *layer.kind, around));
    });
    problems.throw_if_any();
  }

  void read_options(const std::optional<JsonValue>& config, Surroundings around, Layer& layer) {
    LayerOptions options{{config, layer.subject()}, layer.draws_weights};
    options.kind = layer.kind;
    options.skip("name");
    Json kept = config ? config->json() : Json::object();
    if (layer.kind->has(kWrapsLayer) && kept.is_object()) kept.erase("layer");
    layer.config = dump_json(kept);
    const bool is_read_through = options.attempt([&] {
      if (layer.is_input()) {
        layer.calls.emplace_back();
        layer.input_dtype = parse_input_dtype(options);
        layer.input_shape = parse_input_layer(options);
        return;
      }
      if (!layer.kind->is_operation()) {
        layer.policy = options.policy();
        around.trainable = layer.trainable = options.boolean("trainable", around.trainable);
        if (const auto given = options.find("activity_regularizer")) {
          options.attempt([&] { options.activity = parse_regularizer(*given); });
        }
      }
      if (layer.kind->has(kWrapsLayer)) read_wrapped(options.at("layer"), around, layer);
      layer.recipe = layer.kind->parse(options);
      layer.training_effect = options.training_effect;
      layer.activity = options.activity;
      if (!options.inner_policy.empty()) layer.policy = options.inner_policy;
    });
    is_read_through ? options.finish() : options.give_up();
  }

  void read_wrapped(const JsonValue& entry, const Surroundings& around, Layer& wrapper) {
    Problems problems;
    std::vector<Layer> layers = read_layers({entry}, around, problems);
    problems.throw_if_any();
    if (layers[0].is_input() || layers[0].kind->is_operation()) entry.refuse("a layer or a model");
    layers[0].calls = {Call::of_one_tensor({})};
    wrapper.wrapped = std::make_shared<Layer>(std::move(layers[0]));
  }

  bool from_archive_;
  bool is_since_316_;
  std::size_t layers_ = 0;
};

}  // namespace

std::string Layer::subject() const {
  return fmt::format("the {} \"{}{}\" ({})", kind->is_operation() ? "operation" : "layer", owners,
                     name, kind->name);
}

bool Layer::has_any(const std::function<bool(const Layer&)>& test) const {
  const auto has_it = [&](const Layer& inner) { return inner.has_any(test); };
  return test(*this) || (wrapped && has_it(*wrapped)) ||
         (model && std::ranges::any_of(model->layers, has_it));
}

bool Layer::draws_at_random() const {
  return has_any(
      [](const Layer& layer) { return layer.training_effect == TrainingEffect::kDropout; });
}

bool Layer::uses_batch_statistics() const {
  return has_any([](const Layer& layer) {
    return layer.training_effect == TrainingEffect::kBatchStatistics && layer.trainable;
  });
}

std::optional<std::vector<Shape>> Architecture::fixed_input_shapes() const {
  std::vector<Shape> shapes;
  for (const ResultId& source : inputs.sources) {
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

Architecture parse_architecture(const JsonValue& model, bool from_archive, bool is_since_316) {
  const LayerClass& kind = model_class_of(model);
  model.allow_keys(
      {"class_name", "config", "module", "registered_name", "build_config", "compile_config"});
  Architecture result = ModelReader(from_archive, is_since_316).read_model(model, kind, {});
  assign_weight_groups(result);
  return result;
}

}  // namespace stoker::trainer
