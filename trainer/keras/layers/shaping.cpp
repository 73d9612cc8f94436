#include <fmt/core.h>
#include <array>
#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/windows.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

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

LayerRecipe parse_identity(LayerOptions& /*options*/) {
  return [](const LayerCall& call) { return call.any_input(); };
}

LayerRecipe parse_flatten(LayerOptions& options) {
  require_channels_last(options);
  return [](const LayerCall& call) {
    const Tensor x = call.any_input();
    return ops::reshape(x, {x.shape()[0], x.size() / x.shape()[0]});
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
  return [=, asked = dump_json(target.json())](const LayerCall& call) {
    const Tensor x = call.any_input();
    const Shape given = sample_shape(x);
    Shape shape = known;
    if (open_axis) shape[*open_axis] = element_count(given) / element_count(known);
    if (element_count(shape) != element_count(given)) {
      call.refuse(fmt::format(R"(cannot make {} of samples of {}. Change "target_shape".)", asked,
                              format_shape(given)));
    }
    return ops::reshape(x, with_batch(x.shape()[0], shape));
  };
}

LayerRecipe parse_rescaling(LayerOptions& options) {
  const std::vector<float> scales = parse_channel_values(options, "scale");
  const std::vector<float> offsets =
      options.find("offset") ? parse_channel_values(options, "offset") : std::vector<float>{0};
  return [=](const LayerCall& call) {
    const Tensor x = call.any_input();
    const auto by_channel = [&](const std::vector<float>& given) {
      if (given.size() != 1 && (x.rank() < 2 || given.size() != x.shape().back())) {
        call.refuse(fmt::format("has {} values for samples of {}. Give one, or one a channel.",
                                given.size(), format_shape(sample_shape(x))));
      }
      return ops::table(call.graph(), {given.size()}, given);
    };
    return ops::multiply_add(x, by_channel(scales), by_channel(offsets));
  };
}

}  // namespace

LayerFamily shaping_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Rescaling", "rescaling", parse_rescaling, kConvertsIntegers},
      {"Identity", "identity", parse_identity, kKeepsIntegers},
      {"Reshape", "reshape", parse_reshape, kKeepsIntegers},
      {"Flatten", "flatten", parse_flatten, kKeepsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
