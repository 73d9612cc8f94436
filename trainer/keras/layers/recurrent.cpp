#include <fmt/core.h>
#include <array>
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/dropout.hpp"
#include "trainer/ops/recurrence.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

CellActivation parse_cell_activation(LayerOptions& options) {
  options.require_default("recurrent_activation", R"("sigmoid")");
  const auto name = options.find("activation");
  // To Keras, null is linear.
  if (!name)
    return options.has_null("activation") ? CellActivation::kLinear : CellActivation::kTanh;
  if (name->is_text("tanh")) return CellActivation::kTanh;
  if (name->is_text("relu")) return CellActivation::kRelu;
  if (name->is_text("linear")) return CellActivation::kLinear;
  options.attempt([&] { options.refuse("activation"); });
  return CellActivation::kTanh;
}

struct RecurrentLayer {
  RecurrentLayer(LayerOptions& options, CellKind kind)
      : cell(kind),
        units(options.at("units").whole_number(1, kMostUnits)),
        activation(parse_cell_activation(options)),
        has_bias(options.boolean("use_bias", true)),
        return_sequences(options.boolean("return_sequences", false)),
        read_backwards(options.boolean("go_backwards", false)),
        kernel(options.weight("kernel", glorot_uniform())),
        recurrent_kernel(
            options.weight("recurrent", {Initializer::Distribution::kOrthogonal, 0, 1})),
        bias(options.weight("bias")),
        dropout(options, "dropout") {
    if (cell == CellKind::kLstm) {
      bias.initializer.opens_forget_gate = options.boolean("unit_forget_bias", true);
    } else {
      options.require_default("reset_after", "true");
    }
    options.require_default("recurrent_dropout", "0");
    options.require_default("return_state", "false");
    options.require_default("stateful", "false");
    options.skip("unroll");                // how Keras computes, not what
    options.skip("use_cudnn");             // likewise
    options.skip("zero_output_for_mask");  // no layer here makes a mask
  }

  // `group` is empty, or the place of a wrapped layer's weights among its wrapper's.
  Tensor apply(const LayerCall& call, Tensor x, const std::string& group) const {
    const std::uint64_t width = x.shape()[2];
    const std::uint64_t gates = units * (cell == CellKind::kLstm ? 4 : 3);
    const Shape bias_shape = cell == CellKind::kLstm ? Shape{gates} : Shape{2, gates};
    x = ops::swap_axes(dropout.apply(call, x, {x.shape()[0], 1, width}), 0, 1);
    const ops::CellWeights weights{
        call.weight(group + "cell/vars/0", {width, gates}, kernel),
        call.weight(group + "cell/vars/1", {units, gates}, recurrent_kernel),
        has_bias ? call.weight(group + "cell/vars/2", bias_shape, bias)
                 : ops::fill(call.graph(), bias_shape, 0)};
    const Tensor states =
        ops::recur(read_backwards ? ops::flip(x, 0) : x, weights, cell, activation);
    if (return_sequences)
      return ops::swap_axes(write_backwards ? ops::flip(states, 0) : states, 0, 1);
    return ops::squeeze(ops::slice(states, 0, static_cast<std::int64_t>(x.shape()[0]) - 1, 1), {0});
  }

  CellKind cell;
  std::uint64_t units;
  CellActivation activation;
  bool has_bias;
  bool return_sequences;
  bool read_backwards;
  bool write_backwards = false;  // puts a backward layer's states back in the input's order
  WeightOptions kernel;
  WeightOptions recurrent_kernel;
  WeightOptions bias;
  DropoutOptions dropout;
};

template <CellKind kCell>
LayerRecipe parse_recurrent(LayerOptions& options) {
  return [layer = RecurrentLayer(options, kCell)](const LayerCall& call) {
    return layer.apply(call, call.input(2), "");
  };
}

RecurrentLayer parse_wrapped(const JsonValue& entry, LayerOptions& wrapper) {
  entry.allow_keys(
      {"class_name", "config", "module", "registered_name", "build_config", "shared_object_id"});
  const std::string name = keras_class_of(entry);
  if (name != "LSTM" && name != "GRU") {
    refuse_unimplemented(entry, "layer", name, std::vector<std::string>{"LSTM", "GRU"});
  }
  LayerOptions options{{entry.at("config"), fmt::format(R"(the {} at "{}")", name, entry.path())},
                       wrapper.draws_weights};
  options.skip("name");
  options.skip("dtype");  // a recurrence is float32
  RecurrentLayer layer(options, name == "LSTM" ? CellKind::kLstm : CellKind::kGru);
  layer.kernel.trainable = layer.recurrent_kernel.trainable = layer.bias.trainable =
      options.boolean("trainable", true);
  options.finish();
  if (options.training_effect != TrainingEffect::kNone) {
    wrapper.training_effect = options.training_effect;
  }
  return layer;
}

// Each direction's share of their sum, or nothing if they are joined.
std::optional<float> parse_merge_share(LayerOptions& options) {
  const auto mode = options.find("merge_mode");
  if (mode ? mode->is_text("concat") : !options.has_null("merge_mode")) return std::nullopt;
  if (mode && mode->is_text("sum")) return 1;
  if (mode && mode->is_text("ave")) return 0.5;
  options.refuse("merge_mode");
}

LayerRecipe parse_bidirectional(LayerOptions& options) {
  const RecurrentLayer forward = parse_wrapped(options.at("layer"), options);
  const auto given = options.find("backward_layer");
  RecurrentLayer backward = given ? parse_wrapped(*given, options) : forward;
  if (!given) backward.read_backwards = true;
  backward.write_backwards = true;
  if (backward.read_backwards == forward.read_backwards ||
      backward.return_sequences != forward.return_sequences) {
    options.at(given ? "backward_layer" : "layer")
        .refuse(
            R"(unlike the other direction in "go_backwards", and like it in "return_sequences")");
  }
  const std::optional<float> share = parse_merge_share(options);
  return [=](const LayerCall& call) {
    const Tensor input = call.input(2);
    const std::array both{forward.apply(call, input, "forward_layer/"),
                          backward.apply(call, input, "backward_layer/")};
    return share ? (both[0] + both[1]) * *share : ops::concatenate(both, both[0].rank() - 1);
  };
}

}  // namespace

LayerFamily recurrent_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"LSTM", "lstm", parse_recurrent<CellKind::kLstm>, kConvertsIntegers},
      {"GRU", "gru", parse_recurrent<CellKind::kGru>, kConvertsIntegers},
      {"Bidirectional", "bidirectional", parse_bidirectional, kConvertsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
