#include "trainer/keras/shaping_layers.hpp"

#include <fmt/core.h>

#include "common/text.hpp"
#include "trainer/keras/windows.hpp"
#include "trainer/model/elementwise.hpp"
#include "trainer/model/operations.hpp"

namespace stoker::trainer {
namespace {

using Inputs = std::span<const TensorView>;

// Unlike most layers', it may be a single number.
const TensorView& input_of_any_shape(const LayerSite& site, Inputs inputs) {
  const bool scalar = inputs.size() == 1 && inputs.front().shape.empty();
  return scalar ? inputs.front() : site.only_input(inputs);
}

// A number, a list, or a NumPy array as Keras saves it.
std::vector<float> parse_channel_values(LayerOptions& options, std::string_view key) {
  JsonValue value = options.at(key);
  if (value.is_object()) value = value.at("config").at("value");
  std::vector<float> values;
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value}) {
    if (item.is_list()) options.refuse(key);
    values.push_back(static_cast<float>(item.number()));
  }
  return values;
}

}  // namespace

LayerRecipe parse_identity(LayerOptions& /*options*/) {
  return [](LayerSite& site, Inputs inputs) { return input_of_any_shape(site, inputs); };
}

LayerRecipe parse_flatten(LayerOptions& options) {
  require_channels_last(options);
  return [](LayerSite& site, Inputs inputs) {
    const TensorView& input = input_of_any_shape(site, inputs);
    return TensorView{input.id, {element_count(input.shape)}};
  };
}

LayerRecipe parse_reshape(LayerOptions& options) {
  const JsonValue target = options.at("target_shape");
  Shape known;
  std::optional<std::size_t> open_axis;
  for (const JsonValue& item : target.items()) {
    const bool is_open = item.is_number() && item.number() == -1 && !open_axis;
    if (is_open) open_axis = known.size();
    known.push_back(is_open ? 1 : item.whole_number(1, kMostUnits));
  }
  return [=, asked = dump_json(target.json())](LayerSite& site, Inputs inputs) {
    const TensorView& input = input_of_any_shape(site, inputs);
    Shape shape = known;
    if (open_axis) shape[*open_axis] = element_count(input.shape) / element_count(known);
    if (element_count(shape) != element_count(input.shape)) {
      site.refuse(fmt::format(R"(cannot make {} of samples of {}. Change "target_shape".)", asked,
                              format_shape(input.shape)));
    }
    return TensorView{input.id, shape};
  };
}

LayerRecipe parse_rescaling(LayerOptions& options) {
  const std::vector<float> scales = parse_channel_values(options, "scale");
  const std::vector<float> offsets =
      options.find("offset") ? parse_channel_values(options, "offset") : std::vector<float>{0};
  return [=](LayerSite& site, Inputs inputs) {
    const TensorView& input = input_of_any_shape(site, inputs);
    // Spelt out for a whole sample, whose length suits vectors better than a few channels do.
    const auto for_sample = [&](const std::vector<float>& given) {
      if (given.size() != 1 && (input.shape.empty() || given.size() != input.shape.back())) {
        site.refuse(fmt::format("has {} values for samples of {}. Give one, or one a channel.",
                                given.size(), format_shape(input.shape)));
      }
      std::vector<float> values(element_count(input.shape));
      for (std::size_t i = 0; i < values.size(); ++i) values[i] = given[i % given.size()];
      return values;
    };
    return site.graph().add_node(rescaling_operation(for_sample(scales), for_sample(offsets)),
                                 {input.id}, input.shape);
  };
}

LayerRecipe parse_concatenate(LayerOptions& options) {
  const double axis = options.axis();
  return [=](LayerSite& site, Inputs inputs) { return concatenate(site, inputs, axis); };
}

LayerRecipe parse_add(LayerOptions& /*options*/) {
  return [](LayerSite& site, Inputs inputs) {
    return weighted_sum(site, inputs, std::vector<float>(inputs.size(), 1));
  };
}

LayerRecipe parse_subtract(LayerOptions& /*options*/) {
  return [](LayerSite& site, Inputs inputs) {
    if (inputs.size() != 2) {
      site.refuse(fmt::format("takes two inputs, not {}. Change its call.", inputs.size()));
    }
    return weighted_sum(site, inputs, {1, -1});
  };
}

LayerRecipe parse_average(LayerOptions& /*options*/) {
  return [](LayerSite& site, Inputs inputs) {
    const float share = 1 / static_cast<float>(inputs.size());
    return weighted_sum(site, inputs, std::vector<float>(inputs.size(), share));
  };
}

TensorView concatenate(LayerSite& site, Inputs inputs, double keras_axis) {
  Shape shape = inputs.front().shape;
  const auto axis = static_cast<std::ptrdiff_t>(site.sample_axis(keras_axis, shape));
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

TensorView weighted_sum(LayerSite& site, Inputs inputs, const std::vector<float>& factors) {
  const Shape& shape = inputs.front().shape;
  std::vector<TensorId> ids;
  for (const TensorView& input : inputs) {
    if (input.shape != shape) {
      site.refuse(
          fmt::format("gets {} and {}, and the trainer does not broadcast. Give them one shape, or "
                      "train this model in Keras, fed by Loader.keras().",
                      format_shape(shape), format_shape(input.shape)));
    }
    ids.push_back(input.id);
  }
  return site.graph().add_node(weighted_sum_operation(element_count(shape), factors), ids, shape);
}

}  // namespace stoker::trainer
