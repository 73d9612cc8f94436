#include <array>
#include "trainer/keras/layer_classes.hpp"
#include "trainer/keras/layers/masks.hpp"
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
  const DataFormat format(options);
  return [=](const LayerCall& call) {
    const Tensor x = format.to_channels_last(call.input(kAxes + 1));
    return format.from_channels_last(ops::pool(x, kKind, place_window(call, sliding, x)));
  };
}

template <PoolingKind kKind, std::size_t kAxes>
LayerRecipe parse_global_pooling(LayerOptions& options) {
  const bool keep_axes = options.boolean("keepdims", false);
  const DataFormat format(options);
  return [=](const LayerCall& call) {
    const Tensor x = call.input(kAxes + 1);
    Axes axes;
    while (axes.size() < kAxes) axes.push_back(format.first_spatial_axis() + axes.size());
    Tensor pooled = kKind == PoolingKind::kMax ? ops::max(x, axes) : ops::mean(x, axes);
    if (const auto& mask = call.values.front().mask;
        mask && kKind == PoolingKind::kAverage && kAxes == 1) {
      const Tensor counts =
          format.from_channels_last(*mask_by_step(call, {format.to_channels_last(x), mask}));
      pooled = ops::sum(ops::where(counts, x, 0), axes) / ops::sum(counts, axes);
    }
    return keep_axes ? pooled : ops::squeeze(pooled, axes);
  };
}

}  // namespace

LayerFamily pooling_layers() {
  using enum PoolingKind;
  static constexpr auto kClasses = std::to_array<LayerClass>({
      {"MaxPooling1D", "max_pooling1d", parse_pooling<kMax, 1>},
      {"MaxPooling2D", "max_pooling2d", parse_pooling<kMax, 2>},
      {"MaxPooling3D", "max_pooling3d", parse_pooling<kMax, 3>},
      {"AveragePooling1D", "average_pooling1d", parse_pooling<kAverage, 1>},
      {"AveragePooling2D", "average_pooling2d", parse_pooling<kAverage, 2>},
      {"AveragePooling3D", "average_pooling3d", parse_pooling<kAverage, 3>},
      {"GlobalMaxPooling1D", "global_max_pooling1d", parse_global_pooling<kMax, 1>},
      {"GlobalMaxPooling2D", "global_max_pooling2d", parse_global_pooling<kMax, 2>},
      {"GlobalMaxPooling3D", "global_max_pooling3d", parse_global_pooling<kMax, 3>},
      {"GlobalAveragePooling1D", "global_average_pooling1d", parse_global_pooling<kAverage, 1>,
       kReadsMask},
      {"GlobalAveragePooling2D", "global_average_pooling2d", parse_global_pooling<kAverage, 2>},
      {"GlobalAveragePooling3D", "global_average_pooling3d", parse_global_pooling<kAverage, 3>},
  });
  return kClasses;
}

}  // namespace stoker::trainer
