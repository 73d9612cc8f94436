#include "trainer/cpu/pooling_task.hpp"

#include <algorithm>
#include <array>

#include "trainer/cpu/vector_code.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kLeastParallelPooled = 32768;
constexpr std::size_t kChannelsAtOnce = 8;

struct Places {
  std::size_t first;
  std::size_t end;
};

// A line is a run along the last of the axes, in one sample. A maximum's memo is the position that
// won.
struct PoolingLines {
  explicit PoolingLines(const Pooling& pooling) : shape(pooling) {
    for (std::size_t number = 0; number < 3; ++number) {
      const WindowAxis& axis = shape.window.axes[number];
      for (std::size_t start = 0; under[number].size() < axis.output; start += axis.stride) {
        under[number].push_back({std::max(start, axis.pad_before) - axis.pad_before,
                                 std::min(start + axis.size - axis.pad_before, axis.input)});
      }
      for (std::size_t place = axis.pad_before; over[number].size() < axis.input; ++place) {
        over[number].push_back({place < axis.size ? 0 : (place - axis.size) / axis.stride + 1,
                                std::min(place / axis.stride + 1, axis.output)});
      }
    }
  }

  float taps_under(std::size_t layer, std::size_t row, std::size_t column) const {
    const auto count = [&](int axis, std::size_t at) {
      return under[axis][at].end - under[axis][at].first;
    };
    return static_cast<float>(count(0, layer) * count(1, row) * count(2, column));
  }

  Pooling shape;
  std::array<std::vector<Places>, 3> under;  // each window, the input's places
  std::array<std::vector<Places>, 3> over;   // each of the input's places, the windows
};

// A few channels at a time, which stay in registers.
template <typename Work>
void for_channels(std::size_t channels, const Work& work) {
  std::size_t first = 0;
  for (; first + kChannelsAtOnce <= channels; first += kChannelsAtOnce) {
    work(first, std::integral_constant<std::size_t, kChannelsAtOnce>());
  }
  for (; first < channels; ++first) work(first, std::integral_constant<std::size_t, 1>());
}

template <typename Visit>
void for_positions(const Places& layers, const Places& rows, const Places& columns,
                   const Visit& visit) {
  for (std::size_t layer = layers.first; layer < layers.end; ++layer) {
    for (std::size_t row = rows.first; row < rows.end; ++row) {
      for (std::size_t column = columns.first; column < columns.end; ++column)
        visit(layer, row, column);
    }
  }
}

template <PoolingKind kKind>
STOKER_VECTOR_LOOP void pool_line(const PoolingLines& lines, std::size_t line, const float* input,
                                  float* output, std::uint32_t* winners) {
  const auto [deep, down, across] = lines.shape.window.axes;
  const std::size_t channels = lines.shape.channels;
  const std::size_t layer = line / down.output % deep.output;
  const std::size_t row = line % down.output;
  const Places layers = lines.under[0][layer];
  const Places rows = lines.under[1][row];
  input += line / down.output / deep.output * lines.shape.window.input_positions() * channels;
  for (std::size_t column = 0; column < across.output; ++column) {
    const Places columns = lines.under[2][column];
    const std::size_t start = (line * across.output + column) * channels;
    const auto position_of = [&, height = down.input, width = across.input](
                                 std::size_t z, std::size_t y, std::size_t x) {
      return (z * height + y) * width + x;
    };
    for_channels(channels, [&](std::size_t first, auto count) {
      std::array<float, count> best;
      std::array<std::uint32_t, count> winner;
      best.fill(kKind == PoolingKind::kMax ? -INFINITY : 0);
      winner.fill(static_cast<std::uint32_t>(position_of(layers.first, rows.first, columns.first)));
      for_positions(layers, rows, columns, [&](std::size_t z, std::size_t y, std::size_t x) {
        const std::size_t position = position_of(z, y, x);
        const float* values = input + position * channels + first;
#pragma omp simd
        for (std::size_t i = 0; i < count; ++i) {
          if constexpr (kKind == PoolingKind::kMax) {
            const bool wins = !(values[i] <= best[i]) & !std::isnan(best[i]);
            winner[i] = wins ? static_cast<std::uint32_t>(position) : winner[i];
            best[i] = wins ? values[i] : best[i];
          } else {
            best[i] += values[i];
          }
        }
      });
      if constexpr (kKind == PoolingKind::kMax) {
        std::ranges::copy(winner, winners + start + first);
      } else {
        for (float& sum : best) sum /= lines.taps_under(layer, row, column);
      }
      std::ranges::copy(best, output + start + first);
    });
  }
}

// Each value gathers from the windows over it, so no two threads add to one place.
template <PoolingKind kKind>
STOKER_VECTOR_LOOP void unpool_line(const PoolingLines& lines, std::size_t line, const float* pulls,
                                    const std::uint32_t* winners, float* output) {
  const auto [deep, down, across] = lines.shape.window.axes;
  const std::size_t channels = lines.shape.channels;
  const std::size_t image_line = line % (down.input * deep.input);
  const Places layers = lines.over[0][image_line / down.input];
  const Places rows = lines.over[1][image_line % down.input];
  const std::size_t image = line / down.input / deep.input * lines.shape.window.output_positions();
  const std::size_t height = down.output;
  const std::size_t width = across.output;
  for (std::size_t column = 0; column < across.input; ++column) {
    const Places columns = lines.over[2][column];
    const auto position = static_cast<std::uint32_t>(image_line * across.input + column);
    float* sums = output + (line * across.input + column) * channels;
    for_channels(channels, [&](std::size_t first, auto count) {
      std::array<float, count> sum{};
      for_positions(layers, rows, columns, [&](std::size_t z, std::size_t y, std::size_t x) {
        const std::size_t start = (image + (z * height + y) * width + x) * channels + first;
        const float taps = kKind == PoolingKind::kMax ? 1 : lines.taps_under(z, y, x);
#pragma omp simd
        for (std::size_t i = 0; i < count; ++i) {
          const float pull = pulls[start + i];
          if constexpr (kKind == PoolingKind::kMax) {
            sum[i] += winners[start + i] == position ? pull : 0;
          } else {
            sum[i] += pull / taps;
          }
        }
      });
      std::ranges::copy(sum, sums + first);
    });
  }
}

template <PoolingKind kKind>
class PoolingTask final : public Task {
 public:
  explicit PoolingTask(const Pooling& pooling) : lines_(pooling) {}

  std::optional<std::size_t> memo_bytes() const override {
    const Pooling& shape = lines_.shape;
    if (shape.is_gradient) return std::nullopt;
    const std::size_t outputs = shape.samples * shape.window.output_positions() * shape.channels;
    return kKind == PoolingKind::kMax ? outputs * sizeof(std::uint32_t) : 0;
  }

  void run(std::span<void* const> arrays, std::byte* /*workspace*/) override {
    const Pooling& shape = lines_.shape;
    const WindowAxis* axes = shape.window.axes;
    const auto* from = static_cast<const float*>(arrays[0]);
    const std::size_t count = shape.samples * (shape.is_gradient ? axes[0].input * axes[1].input
                                                                 : axes[0].output * axes[1].output);
    const std::size_t values = shape.samples * shape.window.input_positions() * shape.channels;
#pragma omp parallel for schedule(static) if (values >= kLeastParallelPooled)
    for (std::size_t line = 0; line < count; ++line) {
      if (shape.is_gradient) {
        unpool_line<kKind>(lines_, line, from, static_cast<std::uint32_t*>(arrays[1]),
                           static_cast<float*>(arrays[2]));
      } else {
        pool_line<kKind>(lines_, line, from, static_cast<float*>(arrays[1]),
                         static_cast<std::uint32_t*>(arrays[2]));
      }
    }
  }

 private:
  PoolingLines lines_;
};

}  // namespace

std::unique_ptr<Task> make_pooling_task(const Pooling& pooling) {
  if (pooling.kind == PoolingKind::kMax)
    return std::make_unique<PoolingTask<PoolingKind::kMax>>(pooling);
  return std::make_unique<PoolingTask<PoolingKind::kAverage>>(pooling);
}

}  // namespace stoker::trainer
