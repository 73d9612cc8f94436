#include "trainer/keras/model_tracer.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "common/text.hpp"
#include "trainer/keras/layers/masks.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kMostTracedCalls = 100'000;
constexpr std::size_t kMostTensorAxes = 16;

// What a call has from the calls that it is part of.
struct Circumstances {
  bool is_training;
  bool gives_output;
  double folded_steps = 1;  // of each sample, in the first axis
  bool is_wrapped = false;  // Keras then goes past the layer's activity regularizer
};

Element products_by_policy(const Layer& layer) {
  if (layer.policy == "float32") return Element::kFloat32;
  if (layer.policy == "mixed_bfloat16") return Element::kBfloat16;
  const std::string category = fmt::format(R"(the dtype "{}")", layer.policy);
  throw Unimplemented(
      fmt::format(R"({} has {}, which the trainer does not compute in. Give the job a )"
                  R"("precision", or train this model in Keras, fed by Loader.keras().)",
                  layer.subject(), category),
      fmt::format("{} in {}", category, layer.subject()), category);
}

const Argument& first_argument(const Layer& layer, const Call& call) {
  if (!call.arguments.front().is_keyword) return call.arguments.front();
  const std::string_view names = layer.kind->parameters;
  return *call.find(names.empty() ? "inputs" : names.substr(0, names.find(' ')));
}

// Integers wrap around and round where the trainer's floats would not.
void convert_integers(const LayerClass& kind, LayerCall& call) {
  if (kind.has(kKeepsIntegers) || kind.has(kModel)) return;
  const auto is_whole = [](const Value& in) { return is_integer(in.tensor.element()); };
  if (!kind.has(kConvertsIntegers) && std::ranges::all_of(call.values, is_whole)) {
    call.refuse(R"(would compute in its input's integers, and the trainer computes in float32. )"
                R"(Put a Rescaling before it, or give the Input the dtype "float32".)");
  }
  for (Value& in : call.values) {
    if (is_whole(in)) in = {ops::as_float32(in.tensor), in.mask};
  }
}

// As a model in another takes it.
Value fitted_to_input(const LayerCall& call, const Layer& input, Value value) {
  const NumberKind wanted = dtype_kind(input.input_dtype);
  if (wanted == NumberKind::kFloat) {
    if (is_integer(value.tensor.element())) value = {ops::as_float32(value.tensor)};
  } else if (value.dtype != input.input_dtype) {
    if (wanted != NumberKind::kSigned || dtype_size(input.input_dtype) < 4) {
      call.refuse(fmt::format(R"(takes {} as "{}", but gets {}. Change the "dtype" of either.)",
                              dtype_name(input.input_dtype), input.name, dtype_name(value.dtype)));
    }
    value = {ops::cast(value.tensor, Element::kInt32), std::nullopt, input.input_dtype};
  }
  if (!input.input_shape) return value;
  const OpenShape& declared = *input.input_shape;
  Shape shape = sample_shape(value.tensor);
  if (shape.size() == declared.size() + 1 && shape.back() == 1) shape.pop_back();
  if (shape.size() + 1 == declared.size() && declared.back() == 1U) shape.push_back(1);
  if (!std::ranges::equal(shape, declared, [](std::uint64_t given, const auto& extent) {
        return extent.value_or(given) == given;
      })) {
    call.refuse(
        fmt::format(R"(gets samples of {}, which its input "{}" does not take. Change either.)",
                    format_shape(sample_shape(value.tensor)), input.name));
  }
  value.tensor = ops::reshape(value.tensor, with_batch(value.tensor.shape()[0], shape));
  return value;
}

std::vector<Value> inputs_of_model(const Layer& layer, const LayerCall& call) {
  const Ports& ports = layer.model->inputs;
  if (call.values.size() != ports.sources.size()) {
    call.refuse(fmt::format("takes {}, not {}. Change its call.",
                            counted(ports.sources.size(), "input"), call.values.size()));
  }
  const Argument& given = first_argument(layer, *call.saved);
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < ports.sources.size(); ++i) {
    std::size_t place = i;
    if (given.kind == Argument::Kind::kMap) {
      place = std::ranges::find(given.items, ports.names[i], &Argument::name) - given.items.begin();
      if (place >= given.items.size() || given.items.size() != call.values.size()) {
        call.refuse(fmt::format(R"(gets no tensor named "{}". Change its call.)", ports.names[i]));
      }
    }
    inputs.push_back(
        fitted_to_input(call, layer.model->layers[ports.sources[i].layer], call.values[place]));
  }
  return inputs;
}

class ModelTracer {
 public:
  ModelTracer(Trace& trace, std::optional<Precision> precision, bool is_before_316,
              const std::function<void(const Layer&)>& on_call)
      : trace_(trace), precision_(precision), is_before_316_(is_before_316), on_call_(on_call) {}

  std::vector<Value> run(const Architecture& model, const std::vector<Value>& inputs,
                         const Circumstances& around) {
    std::map<CallId, std::vector<Value>> results;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      results[model.inputs.sources[i].source()] = {inputs[i]};
    }
    const auto read_all = [&](const std::vector<ResultId>& ids) {
      std::vector<Value> values;
      for (const ResultId& id : ids) {
        const std::vector<Value>& given = results.at(id.source());
        if (id.output >= given.size() || (model.sequential && given.size() > 1)) {
          throw SpecError(fmt::format(
              "{} gives {}. {}", model.layers[id.layer].subject(), counted(given.size(), "result"),
              model.sequential ? "Use a Functional model." : R"(Check the "inbound_nodes".)"));
        }
        Value& value = values.emplace_back(given[id.output]);
        if (unmasked_.contains(value.tensor.id)) value.mask.reset();
      }
      return values;
    };
    std::set<std::size_t> last_layers;
    for (const ResultId& output : model.outputs.sources) last_layers.insert(output.layer);
    for (const CallId& id : model.schedule) {
      const Layer& layer = model.layers[id.layer];
      if (layer.is_input()) continue;
      const Call& call = layer.calls[id.call];
      const Circumstances own{around.is_training && !call.is_pinned,
                              around.gives_output && last_layers.contains(id.layer),
                              around.folded_steps};
      const std::vector<Value> reads = read_all(call.reads);
      results[id] = apply(layer, call, reads, own);
      if (layer.kind->has(kUnmasksInputs)) unmask(call, reads);
    }
    return read_all(model.outputs.sources);
  }

 private:
  // Where the job asks for bfloat16, the outputs keep float32's digits, as Keras advises.
  Element products_of(const Layer& layer, const std::vector<Value>& reads, bool is_output) const {
    if (precision_) {
      const bool is_mixed = precision_ == Precision::kMixedBfloat16 && !is_output;
      return is_mixed ? Element::kBfloat16 : Element::kFloat32;
    }
    if (!layer.kind->is_operation() && !layer.model) return products_by_policy(layer);
    const auto count = [&](Element element) {
      return std::ranges::count(reads, element,
                                [](const Value& in) { return in.tensor.element(); });
    };
    return count(Element::kBfloat16) > 0 && count(Element::kFloat32) == 0 ? Element::kBfloat16
                                                                          : Element::kFloat32;
  }

  std::vector<Value> apply(const Layer& layer, const Call& saved, std::vector<Value> reads,
                           const Circumstances& own) {
    json_bytes_ += layer.config.size() + saved.json_bytes;
    if (++calls_ > kMostTracedCalls || json_bytes_ > kMostInlinedBytes) {
      throw SpecError(
          fmt::format("the model and those in it make more than {} calls, or repeat too "
                      "many constants. Shrink it.",
                      format_count(kMostTracedCalls)));
    }
    const Scope scope{layer.subject(), products_of(layer, reads, own.gives_output)};
    trace_.graph().enter(scope);
    for (Value& in : reads) {
      if (layer.model || is_integer(in.tensor.element())) continue;
      if (scope.products == Element::kFloat32) in.tensor = ops::as_float32(in.tensor);
    }
    LayerCall call{trace_, layer.weight_group, layer.trainable, own.is_training, {}, &saved,
                   reads,  own.folded_steps};
    if (!layer.kind->is_operation()) take_inputs(layer, call);
    if (layer.model) return run(*layer.model, inputs_of_model(layer, call), own);

    const WrappedLayer wrapped{[&](const Value& input, std::uint64_t steps) {
                                 Circumstances inner = own;
                                 inner.folded_steps *= static_cast<double>(steps);
                                 inner.is_wrapped = true;
                                 std::vector<Value> results =
                                     apply(*layer.wrapped, layer.wrapped->calls[0], {input}, inner);
                                 trace_.graph().enter(scope);
                                 return results;
                               },
                               layer.wrapped && layer.wrapped->uses_batch_statistics(),
                               layer.wrapped && layer.wrapped->kind->has(kReadsMask)};
    call.wrapped = &wrapped;
    std::vector<Value> results = layer.recipe(call).values;
    for (Value& result : results) {
      complete(*layer.kind, call, result);
      if (!own.is_wrapped) call.penalize(layer.activity, result.tensor);
    }
    if (on_call_) on_call_(layer);
    return results;
  }

  static void take_inputs(const Layer& layer, LayerCall& call) {
    call.values = call.values_of(first_argument(layer, *call.saved));
    if (call.values.empty() ||
        std::ranges::any_of(call.values, [](const Value& in) { return in.tensor.rank() == 0; })) {
      call.refuse("takes tensors with a batch axis. Change its input.");
    }
    if (const Argument* given = call.saved->find("mask")) {
      const bool is_list = given->kind == Argument::Kind::kList;
      const std::span masks = is_list ? std::span(given->items) : std::span(given, 1);
      for (std::size_t i = 0; i < masks.size() && i < call.values.size(); ++i) {
        if (!masks[i].is_none()) call.values[i].mask = mask_of(call.value_of(masks[i]));
        if (masks[i].is_none() && !layer.model) call.values[i].mask.reset();
      }
    }
    convert_integers(*layer.kind, call);
  }

  void complete(const LayerClass& kind, const LayerCall& call, Value& result) const {
    if (result.tensor.rank() > kMostTensorAxes) {
      call.refuse(fmt::format("gives more than {} axes. Merge some.", kMostTensorAxes));
    }
    require_modest(sample_shape(result.tensor));
    if (kind.has(kPassesMask) && !result.mask) result.mask = either_mask(call);
    if (kind.has(kPassedMaskBefore316) && !is_before_316_) result.mask.reset();
    if (!is_integer(result.tensor.element()) || result.dtype != DType::kFloat32) return;
    result.dtype = DType::kBool;
    for (const Value& in : call.values) result.dtype = promote_dtypes(result.dtype, in.dtype);
    if (dtype_kind(result.dtype) == NumberKind::kFloat) result.dtype = DType::kInt32;
  }

  void unmask(const Call& call, const std::vector<Value>& reads) {
    for (const char* name : {"query", "value", "key"}) {
      const Argument* given = call.find(name);
      if (given != nullptr && given->kind == Argument::Kind::kTensor) {
        unmasked_.insert(reads[given->read].tensor.id);
      }
    }
  }

  Trace& trace_;
  std::optional<Precision> precision_;
  bool is_before_316_;
  const std::function<void(const Layer&)>& on_call_;
  std::set<TensorId> unmasked_;
  std::size_t calls_ = 0;
  std::size_t json_bytes_ = 0;
};

}  // namespace

std::vector<Value> trace_model(const Architecture& model, std::optional<Precision> precision,
                               Trace& trace, std::span<const Tensor> inputs,
                               const std::function<void(const Layer&)>& on_call) {
  std::vector<Value> values;
  for (const Tensor& input : inputs) {
    const DType dtype = model.layers[model.inputs.sources[values.size()].layer].input_dtype;
    values.push_back({input, std::nullopt, is_integer(input.element()) ? dtype : DType::kFloat32});
  }
  return ModelTracer(trace, precision, model.is_before_316, on_call)
      .run(model, values, {trace.is_training(), true});
}

}  // namespace stoker::trainer
