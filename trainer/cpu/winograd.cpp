#include "trainer/cpu/winograd.hpp"

#include <algorithm>

#include "trainer/cpu/library_tasks.hpp"
#include "trainer/cpu/winograd_tiles.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kTileSide = 4;
constexpr std::size_t kKernelSide = 3;
// With fewer, the transforms cost what the products save.
constexpr std::size_t kLeastChannels = 32;
constexpr std::size_t kLeastTiles = 32;
// Tiles are taken in runs whose points stay in the last cache, but make products of some height.
constexpr std::size_t kRunFloats = 1 << 20;
constexpr std::size_t kLeastRunTiles = 128;

std::size_t tiles_along(std::size_t extent) {
  return (extent + kTileSide - 1) / kTileSide;
}

// One of a convolution's two sets of images, and where the first tile starts before it.
struct Images {
  std::size_t rows;
  std::size_t columns;
  std::size_t channels;
  std::size_t rows_before = 0;
  std::size_t columns_before = 0;
};

// The input's gradient is the convolution of the output's with the kernel turned round.
class WinogradTask final : public Task {
 public:
  explicit WinogradTask(const Convolution& shape) : shape_(shape) {
    const WindowAxis& down = shape.window.axes[1];
    const WindowAxis& across = shape.window.axes[2];
    read_ = {down.input, across.input, shape.channels, down.pad_before, across.pad_before};
    tiled_ = {down.output, across.output, shape.filters};
    if (is_backwards()) {
      read_ = {down.output, across.output, shape.filters, kKernelSide - 1 - down.pad_before,
               kKernelSide - 1 - across.pad_before};
      tiled_ = {down.input, across.input, shape.channels};
    }
    tiles_ = shape.samples * tiles_along(tiled_.rows) * tiles_along(tiled_.columns);
    const std::size_t wanted =
        std::max(kRunFloats / kWinogradPoints / (shape.channels + shape.filters), kLeastRunTiles);
    const std::size_t runs = std::max<std::size_t>(tiles_ / wanted, 1);
    run_tiles_ = (tiles_ + runs - 1) / runs;
  }

  std::size_t workspace_bytes() const override {
    return kWinogradPoints * sizeof(float) *
           (kernel_gap() + run_tiles_ * (shape_.channels + shape_.filters));
  }

  void run(std::span<void* const> arrays, std::byte* workspace) override {
    auto* kernel = reinterpret_cast<float*>(workspace);
    float* read = kernel + kWinogradPoints * kernel_gap();
    float* tiled = read + kWinogradPoints * run_tiles_ * read_.channels;
    const bool to_kernel = shape_.pass == Convolution::Pass::kToKernel;
    if (!to_kernel) move_kernel(static_cast<float*>(arrays[1]), kernel);
    for (std::size_t first = 0; first < tiles_; first += run_tiles_) {
      const std::size_t count = std::min(run_tiles_, tiles_ - first);
#pragma omp parallel for schedule(static)
      for (std::size_t i = 0; i < count; ++i) {
        spread_input(places_of(first + i, read_, kTileSide + kKernelSide - 1, arrays[0]),
                     read_.channels, read + i * read_.channels, count * read_.channels);
        if (!to_kernel) continue;
        spread_output(places_of(first + i, tiled_, kTileSide, arrays[1]), tiled_.channels,
                      tiled + i * tiled_.channels, count * tiled_.channels);
      }
      if (to_kernel) {
        multiply(MatrixProduct::dense(shape_.channels, shape_.filters, count, true), first > 0,
                 read, tiled, kernel);
        continue;
      }
      multiply(MatrixProduct::dense(count, tiled_.channels, read_.channels, false, is_backwards()),
               false, read, kernel, tiled);
      const auto* bias = static_cast<const float*>(shape_.has_bias ? arrays[2] : nullptr);
#pragma omp parallel for schedule(static)
      for (std::size_t i = 0; i < count; ++i) {
        gather_output(tiled + i * tiled_.channels, count * tiled_.channels, tiled_.channels,
                      places_of(first + i, tiled_, kTileSide, arrays.back()), bias, shape_.rectify);
      }
    }
    if (to_kernel) move_kernel(static_cast<float*>(arrays[2]), kernel);
  }

 private:
  bool is_backwards() const { return shape_.pass == Convolution::Pass::kToInput; }
  std::size_t kernel_gap() const { return shape_.channels * shape_.filters; }

  static void multiply(MatrixProduct product, bool accumulate, const float* a, const float* b,
                       float* c) {
    product.batch = kWinogradPoints;
    product.a.batch_stride = product.rows * product.depth;
    product.b.batch_stride = product.depth * product.columns;
    product.accumulate = accumulate;
    multiply_on_cpu(product, a, b, c);
  }

  // What lies before an image wraps around, and so fails the same test as what lies after it.
  TilePlaces places_of(std::size_t tile, const Images& images, std::size_t side,
                       void* array) const {
    const std::size_t across = tiles_along(tiled_.columns);
    const std::size_t down = tiles_along(tiled_.rows);
    const std::size_t top = tile / across % down * kTileSide - images.rows_before;
    const std::size_t left = tile % across * kTileSide - images.columns_before;
    float* image = static_cast<float*>(array) +
                   tile / across / down * images.rows * images.columns * images.channels;
    TilePlaces places{};
    for (std::size_t row = 0; row < side; ++row) {
      for (std::size_t column = 0; column < side; ++column) {
        if (top + row >= images.rows || left + column >= images.columns) continue;
        places[row * side + column] =
            image + ((top + row) * images.columns + (left + column)) * images.channels;
      }
    }
    return places;
  }

  // To its points, or a gradient back from them.
  void move_kernel(float* taps, float* points) const {
    constexpr std::size_t kTaps = kKernelSide * kKernelSide;
#pragma omp parallel for schedule(static)
    for (std::size_t start = 0; start < kernel_gap(); start += shape_.filters) {
      TilePlaces places{};
      for (std::size_t tap = 0; tap < kTaps; ++tap) {
        places[is_backwards() ? kTaps - 1 - tap : tap] = taps + tap * kernel_gap() + start;
      }
      if (shape_.pass == Convolution::Pass::kToKernel) {
        gather_kernel(points + start, kernel_gap(), shape_.filters, places);
      } else {
        spread_kernel(places, shape_.filters, points + start, kernel_gap());
      }
    }
  }

  Convolution shape_;
  Images read_{};   // in tiles that overlap
  Images tiled_{};  // in tiles that don't
  std::size_t tiles_;
  std::size_t run_tiles_;
};

}  // namespace

std::unique_ptr<Task> make_winograd_task(const Convolution& convolution) {
  const Window& window = convolution.window;
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.size == kKernelSide && axis.stride == 1 && axis.dilation == 1 &&
           axis.pad_before < kKernelSide;
  };
  const auto is_wide = [](std::size_t channels) {
    return channels >= kLeastChannels && channels % kWinogradLanes == 0;
  };
  const std::size_t tiles = tiles_along(window.axes[1].output) * tiles_along(window.axes[2].output);
  const bool fills_its_tiles = 2 * window.output_positions() > tiles * kTileSide * kTileSide;
  if (!window.axes[0].is_idle() || !is_plain(window.axes[1]) || !is_plain(window.axes[2]) ||
      convolution.groups > 1 || !is_wide(convolution.channels) || !is_wide(convolution.filters) ||
      !fills_its_tiles || convolution.samples * tiles < kLeastTiles) {
    return nullptr;
  }
  return std::make_unique<WinogradTask>(convolution);
}

}  // namespace stoker::trainer
