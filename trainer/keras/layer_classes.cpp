#include "trainer/keras/layer_classes.hpp"

#include <fmt/core.h>

#include <array>
#include <cmath>

#include "common/text.hpp"
#include "trainer/keras/activations.hpp"
#include "trainer/keras/initializers.hpp"
#include "trainer/keras/windows.hpp"
#include "trainer/model/operations.hpp"

namespace stoker::trainer {
namespace {

using Inputs = std::span<const TensorView>;

constexpr std::uint64_t kMostUnits = 1 << 30;

// What Dense and the convolutions share.
struct KernelAndBias {
  explicit KernelAndBias(LayerOptions& options)
      : activation(parse_activation(options.find("activation"))),
        has_bias(options.boolean("use_bias", true)) {
    const auto kernel_name = options.find("kernel_initializer");
    const auto bias_name = options.find("bias_initializer");
    if (kernel_name && options.draws_weights) kernel = parse_initializer(*kernel_name);
    if (bias_name && options.draws_weights) bias = parse_initializer(*bias_name);
  }

  std::vector<TensorId> operands(LayerSite& site, const TensorView& input,
                                 const Shape& kernel_shape) const {
    std::vector<TensorId> ids{input.id, site.weight(0, kernel_shape, kernel)};
    if (has_bias) ids.push_back(site.weight(1, {kernel_shape.back()}, bias));
    return ids;
  }

  Activation activation;
  bool has_bias;
  Initializer kernel = glorot_uniform();
  Initializer bias;
};

LayerRecipe parse_dense(LayerOptions& options) {
  const std::size_t units = options.at("units").whole_number(1, kMostUnits);
  const KernelAndBias weights(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs);
    const std::size_t width = input.shape.back();
    Shape shape = input.shape;
    shape.back() = units;
    const TensorView sums =
        site.graph().add_node(dense_operation(element_count(input.shape) / width, width, units),
                              weights.operands(site, input, {width, units}), shape);
    return apply_activation(weights.activation, site.graph(), sums);
  };
}

template <std::size_t kAxes>
LayerRecipe parse_convolution(LayerOptions& options) {
  const std::size_t filters = options.at("filters").whole_number(1, kMostUnits);
  const Shape ones(kAxes, 1);
  const WindowOptions sliding{
      parse_extents(options.at("kernel_size"), kAxes), parse_extents(options, "strides", ones),
      parse_extents(options, "dilation_rate", ones), parse_padding(options, kAxes == 1)};
  if (sliding.strides != ones && sliding.dilation != ones) {
    options.at("strides").refuse(R"(1 where "dilation_rate" is not, as Keras demands)");
  }
  require_channels_last(options);
  options.require_default("groups", "1");
  const KernelAndBias weights(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, kAxes + 1);
    const Window window = place_window(site, sliding, input.shape);
    Shape kernel_shape = sliding.size;
    kernel_shape.push_back(window.channels);
    kernel_shape.push_back(filters);
    // Inside the convolution, a ReLU costs no pass over memory and no second buffer.
    const bool rectify = weights.activation.kind == ActivationKind::kRelu;
    const TensorView result = site.graph().add_node(
        convolution_operation({0, window, filters, weights.has_bias, rectify}),
        weights.operands(site, input, kernel_shape), window_output_shape(window, kAxes, filters));
    return rectify ? result : apply_activation(weights.activation, site.graph(), result);
  };
}

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_pooling(LayerOptions& options) {
  // Keras has a default size only for max pooling.
  const Shape size = kKind == PoolingKind::kMax
                         ? parse_extents(options, "pool_size", Shape(kAxes, 2))
                         : parse_extents(options.at("pool_size"), kAxes);
  const WindowOptions sliding{size, parse_extents(options, "strides", size), Shape(kAxes, 1),
                              parse_padding(options, false)};
  require_channels_last(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, kAxes + 1);
    const Window window = place_window(site, sliding, input.shape);
    return site.graph().add_node(pooling_operation({0, window, kKind}), {input.id},
                                 window_output_shape(window, kAxes, window.channels));
  };
}

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_global_pooling(LayerOptions& options) {
  const bool keep_axes = options.boolean("keepdims", false);
  require_channels_last(options);
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = site.only_input(inputs, kAxes + 1);
    const std::size_t channels = input.shape.back();
    const std::size_t positions = element_count(input.shape) / channels;
    // One tall window: oneDNN loops over a window's rows, but unrolls its columns.
    const Window window{channels, {.input = positions, .size = positions}, {}};
    const Shape shape = keep_axes ? window_output_shape(window, kAxes, channels) : Shape{channels};
    return site.graph().add_node(pooling_operation({0, window, kKind}), {input.id}, shape);
  };
}

LayerRecipe parse_flatten(LayerOptions& options) {
  require_channels_last(options);
  return [](LayerSite& site, Inputs inputs) {
    const bool scalar = inputs.size() == 1 && inputs.front().shape.empty();
    const TensorView& input = scalar ? inputs.front() : site.only_input(inputs);
    return TensorView{input.id, {element_count(input.shape)}};
  };
}

// Keras counts the batch as axis 0.
TensorView concatenate(LayerSite& site, Inputs inputs, double keras_axis) {
  Shape shape = inputs.front().shape;
  const auto axes = static_cast<double>(shape.size());
  const double place = keras_axis < 0 ? keras_axis + axes : keras_axis - 1;
  if (place < 0 || place >= axes || place != std::floor(place)) {
    site.refuse(fmt::format(R"(cannot join samples of {} along axis {}. Change "axis".)",
                            format_shape(shape), keras_axis));
  }
  const auto axis = static_cast<std::ptrdiff_t>(place);
  const std::size_t rows = element_count(Shape(shape.begin(), shape.begin() + axis));
  std::vector<TensorId> ids;
  std::vector<std::size_t> widths;
  std::uint64_t extent = 0;
  for (const TensorView& input : inputs) {
    if (input.shape.size() == shape.size()) shape[axis] = input.shape[axis];
    if (input.shape != shape) {
      site.refuse(fmt::format("cannot join {} and {}. They may differ only along axis {}.",
                              format_shape(inputs.front().shape), format_shape(input.shape),
                              keras_axis));
    }
    ids.push_back(input.id);
    widths.push_back(element_count(shape) / rows);
    extent += shape[axis];
  }
  shape[axis] = extent;
  return site.graph().add_node(concatenate_operation(rows, widths), ids, shape);
}

LayerRecipe parse_concatenate(LayerOptions& options) {
  const double axis = options.number("axis", -1);
  return [=](LayerSite& site, Inputs inputs) { return concatenate(site, inputs, axis); };
}

using enum PoolingKind;

constexpr std::array<LayerClass, 19> kClasses{{
    {"InputLayer", "input_layer", nullptr},
    {"Dense", "dense", parse_dense},
    {"Conv1D", "conv1d", parse_convolution<1>},
    {"Conv2D", "conv2d", parse_convolution<2>},
    {"MaxPooling1D", "max_pooling1d", parse_pooling<kMax, 1>},
    {"MaxPooling2D", "max_pooling2d", parse_pooling<kMax, 2>},
    {"AveragePooling1D", "average_pooling1d", parse_pooling<kAverage, 1>},
    {"AveragePooling2D", "average_pooling2d", parse_pooling<kAverage, 2>},
    {"GlobalMaxPooling1D", "global_max_pooling1d", parse_global_pooling<kMax, 1>},
    {"GlobalMaxPooling2D", "global_max_pooling2d", parse_global_pooling<kMax, 2>},
    {"GlobalAveragePooling1D", "global_average_pooling1d", parse_global_pooling<kAverage, 1>},
    {"GlobalAveragePooling2D", "global_average_pooling2d", parse_global_pooling<kAverage, 2>},
    {"Flatten", "flatten", parse_flatten},
    {"Concatenate", "concatenate", parse_concatenate, true},
    {"Activation", "activation", parse_activation_layer},
    {"ReLU", "re_lu", parse_relu_layer},
    {"LeakyReLU", "leaky_re_lu", parse_leaky_relu_layer},
    {"ELU", "elu", parse_elu_layer},
    {"Softmax", "softmax", parse_softmax_layer},
}};

}  // namespace

const LayerClass& layer_class_of(const JsonValue& entry) {
  std::string name = entry.at("class_name").text();
  // A class of the user's own may have the name of one of Keras's.
  if (const auto module = entry.find("module"); module && !module->text().starts_with("keras")) {
    name = fmt::format("{}.{}", module->text(), name);
  }
  if (const auto own = entry.find("registered_name");
      own && own->text().find('>') != std::string::npos) {
    name = own->text();
  }
  std::vector<std::string> names;
  for (const LayerClass& candidate : kClasses) {
    if (candidate.name == name) return candidate;
    names.emplace_back(candidate.name);
  }
  refuse_unimplemented(entry, "layer", name, names);
}

const LayerClass& input_layer_class() {
  return kClasses.front();
}

}  // namespace stoker::trainer
