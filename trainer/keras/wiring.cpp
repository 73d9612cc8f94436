#include "trainer/keras/wiring.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kMostCalls = 16384;

bool is_reference(const JsonValue& value) {
  return value.is_list() && value.items().size() >= 3 && value.items()[1].is_number();
}

// Reads ["layer", call, output].
class References {
 public:
  explicit References(const std::vector<Layer>& layers) {
    for (std::size_t i = 0; i < layers.size(); ++i) places_.emplace(layers[i].name, i);
  }

  ResultId operator()(const JsonValue& value) const {
    if (!is_reference(value)) value.refuse(R"(a layer's result, such as ["dense", 0, 0])");
    const std::vector<JsonValue> parts = value.items();
    const auto place = places_.find(parts[0].text());
    if (place == places_.end()) parts[0].refuse("the name of one of the model's layers");
    if (parts.size() > 3) KerasOptions(parts[3], fmt::format("\"{}\"", value.path())).finish();
    return {place->second, parts[1].whole_number(), parts[2].whole_number()};
  }

 private:
  std::map<std::string, std::size_t> places_;
};

Signature signature_of(const Layer& layer) {
  const LayerClass& kind = *layer.kind;
  const bool takes_list =
      kind.has(kTakesList) || (layer.model && layer.model->inputs.form == Ports::Form::kList);
  if (!kind.parameters.empty()) return {words_of(kind.parameters), takes_list, false};
  return {words_of(kind.has(kReadsMask) ? "inputs mask" : "inputs"), takes_list, true};
}

// Before 3.16, Keras saves "training": false with each call of a Dropout or a recurrent layer, and
// `fit` overrides it.
bool parse_pin(KerasOptions& keywords, const Layer& layer, bool is_since_316) {
  const auto training = keywords.find("training");
  if (!training || !(layer.draws_at_random() || layer.uses_batch_statistics())) return false;
  if (training->boolean()) keywords.refuse("training");
  return is_since_316 || layer.uses_batch_statistics() || layer.kind->has(kSavesOnlyGivenTraining);
}

Call parse_node(const JsonValue& node, const Layer& layer, const References& references,
                bool is_since_316) {
  KerasOptions keywords(node.is_object() ? node.find("kwargs") : std::nullopt,
                        "a call of " + layer.subject());
  const Signature signature = signature_of(layer);
  Call call = parse_call(node, keywords, signature, std::cref(references));
  call.is_pinned = parse_pin(keywords, layer, is_since_316);
  keywords.finish();
  if (!layer.kind->is_operation() && !call.find(signature.parameters[0])->is_only_tensors()) {
    throw Unimplemented(
        fmt::format("{} is called with a constant, which the trainer does not implement. Use "
                    "keras.ops, as in x + constant, or train this model in Keras, fed by "
                    "Loader.keras().",
                    layer.subject()),
        "a constant in a call of " + layer.subject(), "a constant");
  }
  return call;
}

Ports parse_ports(const JsonValue& value, const std::vector<Layer>& layers,
                  const References& references) {
  Ports ports;
  if (value.is_object()) {
    ports.form = Ports::Form::kMap;
    std::map<std::string, ResultId> sorted;
    for (const auto& [key, item] : value.members()) sorted[key] = references(item);
    for (const auto& [key, source] : sorted) {
      ports.names.push_back(key);
      ports.sources.push_back(source);
    }
  } else {
    ports.form = is_reference(value) ? Ports::Form::kSingle : Ports::Form::kList;
    std::set<std::string> taken;
    for (const JsonValue& item : is_reference(value) ? std::vector{value} : value.items()) {
      ports.sources.push_back(references(item));
      ports.names.push_back(take_free_name(layers[ports.sources.back().layer].name, taken));
    }
  }
  if (ports.sources.empty()) value.refuse("a list of one or more layers' results");
  // Here, and nowhere else, Keras counts a Functional model's calls from 1.
  for (ResultId& source : ports.sources) {
    if (layers[source.layer].is_functional() && source.call > 0) --source.call;
  }
  return ports;
}

// The numbers of a shared layer's calls may go on from those in other models.
void count_shared_calls_from_zero(Architecture& model) {
  std::map<std::size_t, std::vector<ResultId*>> uses;
  const auto note = [&](ResultId& id) {
    if (!model.layers[id.layer].shared_id.empty()) uses[id.layer].push_back(&id);
  };
  for (Layer& layer : model.layers) {
    for (Call& call : layer.calls) std::ranges::for_each(call.reads, note);
  }
  std::ranges::for_each(model.outputs.sources, note);
  for (const auto& [layer, ids] : uses) {
    const std::size_t first = std::ranges::min(ids, {}, &ResultId::call)->call;
    for (ResultId* id : ids) id->call -= first;
  }
}

}  // namespace

std::string take_free_name(std::string_view stem, std::set<std::string>& taken) {
  for (std::size_t number = 0;; ++number) {
    if (taken.insert(numbered(stem, number)).second) return numbered(stem, number);
  }
}

std::string numbered(std::string_view stem, std::size_t number) {
  return number == 0 ? std::string(stem) : fmt::format("{}_{}", stem, number);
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
    layers[i].calls = {Call::of_one_tensor({i - 1, 0})};
  }
  model.inputs = {Ports::Form::kSingle, {layers.front().name}, {{0, 0}}};
  model.outputs = {Ports::Form::kSingle, {layers.back().name}, {{layers.size() - 1, 0}}};
}

void wire_functional(Architecture& model, const std::vector<JsonValue>& entries,
                     KerasOptions& options, bool is_since_316, Problems& problems) {
  const References references(model.layers);
  std::size_t calls = 0;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    Layer& layer = model.layers[i];
    if (layer.kind == nullptr || layer.is_input()) continue;
    for (const JsonValue& node : entries[i].at("inbound_nodes").items()) {
      if (++calls > kMostCalls) {
        throw SpecError(fmt::format("the model calls its layers more than {} times. Shrink it.",
                                    format_count(kMostCalls)));
      }
      problems.attempt(
          [&] { layer.calls.push_back(parse_node(node, layer, references, is_since_316)); });
    }
  }
  problems.throw_if_any();
  model.inputs = parse_ports(options.at("input_layers"), model.layers, references);
  model.outputs = parse_ports(options.at("output_layers"), model.layers, references);
  count_shared_calls_from_zero(model);
  for (std::size_t i = 0; i < model.layers.size(); ++i) {
    const Layer& layer = model.layers[i];
    const auto uses = std::ranges::count(model.inputs.sources, i, &ResultId::layer);
    if (uses != (layer.is_input() ? 1 : 0)) {
      throw SpecError(fmt::format(
          R"({} is listed {} times in "input_layers". List each InputLayer once, and no other )"
          "layer.",
          layer.subject(), uses));
    }
  }
}

}  // namespace stoker::trainer
