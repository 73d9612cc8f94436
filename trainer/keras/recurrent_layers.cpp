#include "trainer/keras/recurrent_layers.hpp"

#include <fmt/core.h>

#include <array>

#include "trainer/keras/initializers.hpp"
#include "trainer/keras/regularizing_layers.hpp"
#include "trainer/keras/shaping_layers.hpp"
#include "trainer/model/recurrence.hpp"

namespace stoker::trainer {
namespace {

using Inputs = std::span<const TensorView>;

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
  RecurrentLayer(LayerOptions& options, CellKind cell)
      : settings{{.units = options.at("units").whole_number(1, kMostUnits),
                  .cell = cell,
                  .activation = parse_cell_activation(options)},
                 options.boolean("use_bias", true),
                 options.boolean("return_sequences", false),
                 options.boolean("go_backwards", false)},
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
  TensorView apply(LayerSite& site, const TensorView& input, const std::string& group) const {
    RecurrenceSettings sized = settings;
    RecurrenceShape& shape = sized.shape;
    shape.steps = input.shape[0];
    shape.width = input.shape[1];
    const std::size_t gates = shape.gate_floats();
    std::vector<TensorId> reads{
        dropout.apply(site.graph(), input, 1).id,
        site.weight(group + "cell/vars/0", {shape.width, gates}, kernel),
        site.weight(group + "cell/vars/1", {shape.units, gates}, recurrent_kernel)};
    if (settings.has_bias) {
      reads.push_back(site.weight(group + "cell/vars/2",
                                  shape.bias_rows() == 1 ? Shape{gates} : Shape{2, gates}, bias));
    }
    const Shape every_step{shape.steps, shape.units};
    const TensorView result =
        site.graph().add_node(recurrent_operation(sized), reads,
                              settings.return_sequences ? every_step : Shape{shape.units});
    site.graph().nodes.back().kept_floats =
        shape.steps * (2 * shape.width + 3 * shape.units + gates);
    return result;
  }

  RecurrenceSettings settings;
  WeightOptions kernel;
  WeightOptions recurrent_kernel;
  WeightOptions bias;
  DropoutOptions dropout;
};

LayerRecipe parse_recurrent(LayerOptions& options, CellKind cell) {
  return [layer = RecurrentLayer(options, cell)](LayerSite& site, Inputs inputs) {
    return layer.apply(site, site.only_input(inputs, 2), "");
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
  options.require_float32();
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

}  // namespace

LayerRecipe parse_lstm(LayerOptions& options) {
  return parse_recurrent(options, CellKind::kLstm);
}

LayerRecipe parse_gru(LayerOptions& options) {
  return parse_recurrent(options, CellKind::kGru);
}

LayerRecipe parse_bidirectional(LayerOptions& options) {
  const RecurrentLayer forward = parse_wrapped(options.at("layer"), options);
  const auto given = options.find("backward_layer");
  RecurrentLayer backward = given ? parse_wrapped(*given, options) : forward;
  if (!given) backward.settings.read_backwards = true;
  backward.settings.write_backwards = true;
  if (backward.settings.read_backwards == forward.settings.read_backwards ||
      backward.settings.return_sequences != forward.settings.return_sequences) {
    options.at(given ? "backward_layer" : "layer")
        .refuse(
            R"(unlike the other direction in "go_backwards", and like it in "return_sequences")");
  }
  const std::optional<float> share = parse_merge_share(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, 2);
    const std::array both{forward.apply(site, input, "forward_layer/"),
                          backward.apply(site, input, "backward_layer/")};
    return share ? weighted_sum(site, both, {*share, *share}) : concatenate(site, both, -1);
  };
}

}  // namespace stoker::trainer
