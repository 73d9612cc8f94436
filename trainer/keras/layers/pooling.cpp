#include <array>
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/windows.hpp"
#include "trainer/ops/convolution.hpp"
#include "trainer/ops/reduce.hpp"

namespace stoker::trainer {
namespace {

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_pooling(LayerOptions& options) {
  // Keras has a default size only for max pooling.
  const Shape size = kKind == PoolingKind::kMax
                         ? parse_extents(options, "pool_size", Shape(kAxes, 2))
                         : parse_extents(options.at("pool_size"), kAxes);
  const WindowOptions sliding{size, parse_extents(options, "strides", size), Shape(kAxes, 1),
                              parse_padding(options, false)};
  require_channels_last(options);
  return [=](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    return ops::pool(x, kKind, place_window(call, sliding, x));
  };
}

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_global_pooling(LayerOptions& options) {
  const bool keep_axes = options.boolean("keepdims", false);
  require_channels_last(options);
  return [=](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    Axes axes;
    while (axes.size() < kAxes) axes.push_back(axes.size() + 1);
    const Tensor pooled = kKind == PoolingKind::kMax ? ops::max(x, axes) : ops::mean(x, axes);
    return keep_axes ? pooled : ops::squeeze(pooled, axes);
  };
}

}  // namespace

LayerFamily pooling_layers() {
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"MaxPooling1D", "max_pooling1d", parse_pooling<PoolingKind::kMax, 1>},
      {"MaxPooling2D", "max_pooling2d", parse_pooling<PoolingKind::kMax, 2>},
      {"AveragePooling1D", "average_pooling1d", parse_pooling<PoolingKind::kAverage, 1>},
      {"AveragePooling2D", "average_pooling2d", parse_pooling<PoolingKind::kAverage, 2>},
      {"GlobalMaxPooling1D", "global_max_pooling1d", parse_global_pooling<PoolingKind::kMax, 1>},
      {"GlobalMaxPooling2D", "global_max_pooling2d", parse_global_pooling<PoolingKind::kMax, 2>},
      {"GlobalAveragePooling1D", "global_average_pooling1d",
       parse_global_pooling<PoolingKind::kAverage, 1>},
      {"GlobalAveragePooling2D", "global_average_pooling2d",
       parse_global_pooling<PoolingKind::kAverage, 2>},
  });
  return kClasses;
}

}  // namespace stoker::trainer
