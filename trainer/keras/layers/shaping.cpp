#include <fmt/format.h>
#include <array>
#include "common/text.hpp"
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/windows.hpp"
#include "trainer/ops/views.hpp"

namespace stoker::trainer {
namespace {

LayerRecipe parse_identity(LayerOptions& /*options*/) {
  return [](const LayerCall& call) { return call.any_input(); };
}

LayerRecipe parse_flatten(LayerOptions& options) {
  return [format = DataFormat(options)](const LayerCall& call) {
    const Tensor x = format.to_channels_last(call.any_input());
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

LayerRecipe parse_permute(LayerOptions& options) {
  Axes order{0};
  for (const JsonValue& item : options.at("dims").items()) order.push_back(item.whole_number(1));
  return [=](const LayerCall& call) { return ops::permute(call.input(order.size() - 1), order); };
}

LayerRecipe parse_repeat_vector(LayerOptions& options) {
  return [times = options.at("n").whole_number(1, kMostUnits)](const LayerCall& call) {
    const Tensor x = call.input(1);
    return ops::broadcast(ops::expand_dims(x, 1), {x.shape()[0], times, x.shape()[1]});
  };
}

}  // namespace

LayerFamily shaping_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"Identity", "identity", parse_identity, kKeepsIntegers | kPassesMask},
      {"Reshape", "reshape", parse_reshape, kKeepsIntegers},
      {"Flatten", "flatten", parse_flatten, kKeepsIntegers},
      {"Permute", "permute", parse_permute, kKeepsIntegers},
      {"RepeatVector", "repeat_vector", parse_repeat_vector, kKeepsIntegers},
  });
  return kClasses;
}

}  // namespace stoker::trainer
