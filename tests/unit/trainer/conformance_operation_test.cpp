// The operations that each back end implements for itself, against plain loops.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "common/shm/segment.hpp"
#include "tests/unit/trainer/backend_fixture.hpp"
#include "trainer/model/pooling.hpp"

namespace stoker::trainer {
namespace {

constexpr std::size_t kSamples = 3;

// {input, output, size, stride, dilation, pad_before}
const std::array<Window, 13> kWindows{{
    {1, {12, 10, 3}, {12, 10, 3}},
    {16, {7, 5, 3}, {9, 8, 2}},
    {3, {8, 8, 3, 1, 1, 1}, {8, 8, 3, 1, 1, 1}},  // "same"
    {5, {8, 4, 3, 2, 1, 0}, {7, 7, 4, 1, 1, 1}},  // "same", with more padding at the end
    {20, {9, 4, 2, 2}, {11, 3, 3, 3}},            // the last rows and columns are left over
    {4, {}, {50, 11, 8, 4}},                      // a sequence
    {2, {6, 3, 1, 2}, {6, 2, 1, 3}},              // windows with gaps between them
    {17, {300, 1, 300}, {}},                      // global
    {4, {12, 6, 1, 2}, {12, 12, 1}},              // strided and 1x1, which oneDNN 2.6 gets wrong
    {1, {12, 4, 1, 3}, {6, 3, 1, 2}},
    {1, {}, {31, 31, 17, 1, 2, 16}},  // larger than its input, likewise
    {4, {}, {20, 20, 3, 1, 4, 8}},    // causal and dilated
    {3, {9, 5, 3, 1, 2}, {9, 9, 2, 1, 3, 1}},
}};
constexpr std::size_t kUndilatedWindows = 10;

// One value under a window: the window's number, the value's place in it, and its place in the
// input.
struct Tap {
  std::size_t window;
  std::size_t offset;
  std::size_t position;
};

std::vector<Tap> taps_of(const Window& window) {
  const WindowAxis& rows = window.rows;
  const WindowAxis& columns = window.columns;
  std::vector<Tap> taps;
  for (std::size_t number = 0; number < kSamples * window.output_positions(); ++number) {
    const std::size_t sample = number / window.output_positions();
    for (std::size_t offset = 0; offset < rows.size * columns.size; ++offset) {
      const std::size_t row = number / columns.output % rows.output * rows.stride +
                              offset / columns.size * rows.dilation - rows.pad_before;
      const std::size_t column = number % columns.output * columns.stride +
                                 offset % columns.size * columns.dilation - columns.pad_before;
      if (row >= rows.input || column >= columns.input) continue;
      taps.push_back({number, offset, (sample * rows.input + row) * columns.input + column});
    }
  }
  return taps;
}

struct Results {
  Floats output;
  Floats input_gradient;
  Floats kernel_gradient;
  Floats bias_gradient;
};

Results convolve(const ConvolutionShape& shape, const Floats& input, const Floats& kernel,
                 const Floats& bias, const Floats& output_gradient) {
  const std::size_t channels = shape.window.channels;
  Results results{Floats(output_gradient.size()), Floats(input.size()), Floats(kernel.size()),
                  Floats(bias.size())};
  for (const Tap& tap : taps_of(shape.window)) {
    for (std::size_t i = 0; i < channels * shape.filters; ++i) {
      const std::size_t x = tap.position * channels + i / shape.filters;
      const std::size_t w = tap.offset * channels * shape.filters + i;
      const std::size_t y = tap.window * shape.filters + i % shape.filters;
      results.output[y] += input[x] * kernel[w];
      results.input_gradient[x] += output_gradient[y] * kernel[w];
      results.kernel_gradient[w] += output_gradient[y] * input[x];
    }
  }
  for (std::size_t y = 0; y < output_gradient.size(); ++y) {
    if (shape.has_bias) results.output[y] += bias[y % shape.filters];
    if (shape.rectify) results.output[y] = std::max(results.output[y], 0.0F);
    results.bias_gradient[y % shape.filters] += output_gradient[y];
  }
  return results;
}

Results pool(const PoolingShape& shape, const Floats& input, const Floats& output_gradient) {
  const std::size_t channels = shape.window.channels;
  std::vector<std::vector<std::size_t>> members(output_gradient.size());
  for (const Tap& tap : taps_of(shape.window)) {
    for (std::size_t c = 0; c < channels; ++c) {
      members[tap.window * channels + c].push_back(tap.position * channels + c);
    }
  }
  Results results{Floats(output_gradient.size()), Floats(input.size())};
  for (std::size_t y = 0; y < members.size(); ++y) {
    if (shape.kind == PoolingKind::kMax) {
      members[y] = {*std::ranges::max_element(members[y], {}, [&](auto x) { return input[x]; })};
    }
    const auto count = static_cast<float>(members[y].size());
    for (const std::size_t x : members[y]) {
      results.output[y] += input[x] / count;
      results.input_gradient[x] += output_gradient[y] / count;
    }
  }
  return results;
}

TEST_P(Conformance, ConvolvesForwardAndBackward) {
  for (std::size_t i = 0; i < 4 * kWindows.size(); ++i) {
    SCOPED_TRACE(i);
    const Window& window = kWindows[i / 4];
    const ConvolutionShape shape{kSamples, window, std::array<std::size_t, 3>{1, 16, 19}[i % 3],
                                 (i & 1) != 0, (i & 2) != 0};
    const Floats input = random_floats(kSamples * window.input_positions() * window.channels);
    const Floats kernel = random_floats(
        window.rows.size * window.columns.size * window.channels * shape.filters, -0.2F, 0.2F);
    const Floats bias = random_floats(shape.filters);
    const Floats gradient = random_floats(kSamples * window.output_positions() * shape.filters);
    const Results expected = convolve(shape, input, kernel, bias, gradient);

    const auto convolution = backend_->convolution(shape);
    float* output = room_for(gradient.size());
    float* input_gradient = room_for(input.size());
    float* kernel_gradient = room_for(kernel.size());
    float* bias_gradient = shape.has_bias ? room_for(bias.size()) : nullptr;
    convolution->forward(upload(input), upload(kernel), shape.has_bias ? upload(bias) : nullptr,
                         output);
    convolution->backward_input(upload(kernel), upload(gradient), input_gradient);
    convolution->backward_weights(upload(input), upload(gradient), kernel_gradient, bias_gradient);
    expect_near(output, expected.output, 1e-4F);
    expect_near(input_gradient, expected.input_gradient, 1e-4F);
    expect_near(kernel_gradient, expected.kernel_gradient, 1e-4F);
    if (shape.has_bias) expect_near(bias_gradient, expected.bias_gradient, 1e-4F);
  }
}

TEST_P(Conformance, PoolsForwardAndBackward) {
  std::vector<Window> windows(kWindows.begin(), kWindows.begin() + kUndilatedWindows);
  // Larger than a block has threads. The second is a global pooling of 224 x 224.
  windows.push_back({3, {}, {3000, 1, 3000}});
  windows.push_back({3, {50176, 1, 50176}, {}});
  windows.push_back({2, {40, 14, 23, 3, 1, 11}, {30, 15, 20, 2, 1, 9}});  // large, and they overlap
  for (std::size_t i = 0; i < 2 * windows.size(); ++i) {
    SCOPED_TRACE(i);
    const Window& window = windows[i / 2];
    const PoolingShape shape{kSamples, window,
                             i % 2 == 0 ? PoolingKind::kMax : PoolingKind::kAverage};
    // Negative, so that padding with zeros would win.
    const Floats input =
        random_floats(kSamples * window.input_positions() * window.channels, -2, -1);
    const Floats gradient = random_floats(kSamples * window.output_positions() * window.channels);
    const Results expected = pool(shape, input, gradient);

    const auto pooling = make_pooling(*backend_, shape);
    float* output = room_for(gradient.size());
    float* input_gradient = room_for(input.size());
    pooling->forward(upload(input), output);
    pooling->backward(upload(gradient), input_gradient);
    expect_near(output, expected.output, window.input_positions() > 3000 ? 1e-4F : 1e-5F);
    expect_near(input_gradient, expected.input_gradient);
  }
}

TEST_P(Conformance, GivesATiedMaximumsGradientToTheFirst) {
  for (const std::size_t length : {4, 1000}) {
    const auto pooling = make_pooling(*backend_, {1, {1, {length, 1, length}}, PoolingKind::kMax});
    Floats input(length, 5);
    input[0] = 1;
    Floats expected(length);
    expected[1] = 3;
    float* input_gradient = room_for(length);
    pooling->forward(upload(input), room_for(1));
    pooling->backward(upload({3}), input_gradient);
    expect_near(input_gradient, expected);
  }
}

TEST_P(Conformance, MultipliesMatricesInEveryArrangement) {
  for (const auto& [rows, columns, depth] :
       {std::array<std::size_t, 3>{5, 7, 3}, {1, 9, 70}, {33, 1, 4}, {40, 65, 1}}) {
    for (int flags = 0; flags < 8; ++flags) {
      SCOPED_TRACE(testing::Message() << rows << " rows, flags " << flags);
      const MatrixProduct product{
          rows, columns, depth, (flags & 1) != 0, (flags & 2) != 0, (flags & 4) != 0};
      const Floats a = random_floats(rows * depth);
      const Floats b = random_floats(depth * columns);
      Floats expected = product.accumulate ? random_floats(rows * columns) : Floats(rows * columns);
      float* c = product.accumulate ? upload(expected) : room_for(expected.size());
      for (std::size_t i = 0; i < expected.size() * depth; ++i) {
        const std::size_t k = i % depth;
        const std::size_t column = i / depth % columns;
        const std::size_t row = i / depth / columns;
        expected[i / depth] += a[product.a_transposed ? k * rows + row : row * depth + k] *
                               b[product.b_transposed ? column * depth + k : k * columns + column];
      }
      backend_->multiply(product, upload(a), upload(b), c);
      expect_near(c, expected);
    }
  }
}

TEST_P(Conformance, CopiesRowsAndLeavesWhatLiesBetween) {
  float* destination = upload(Floats(8, -1));
  backend_->copy_rows({2, 2, 3, 4}, upload({1, 2, 3, 4, 5, 6}), destination + 1);
  expect_near(destination, {-1, 1, 2, -1, -1, 4, 5, -1}, 0);
}

TEST_P(Conformance, AllocatesZeros) {
  const DeviceArray array = backend_->allocate(1 << 20);
  EXPECT_EQ(download(array.get(), 1 << 20), Floats(1 << 20));
}

// As in training, each upload is issued before the work on the one before it has been awaited.
TEST_P(Conformance, UploadsFromTheRingAndFromElsewhere) {
  // On a GPU, so many that a kernel which didn't wait would overtake their copy.
  const std::size_t floats = backend_->computes_on_host() ? 4096 : 4 << 20;
  const std::size_t bytes = floats * sizeof(float);
  constexpr std::size_t kBatches = 6;
  const Mapping segment(create_segment(kBatches * bytes).get());
  const std::span ring = segment.bytes().first(kBatches * bytes);
  const Floats shared = random_floats(kBatches * floats);
  const Floats copied = random_floats(kBatches * floats);
  std::memcpy(ring.data(), shared.data(), ring.size());

  const std::array<float*, 2> results{room_for(shared.size()), room_for(copied.size())};
  const auto uploader = backend_->uploader(ring, std::array{bytes, bytes});
  for (std::size_t batch = 0; batch < kBatches; ++batch) {
    const std::array<std::span<const std::byte>, 2> fields{
        ring.subspan(batch * bytes, bytes),
        std::as_bytes(std::span(copied)).subspan(batch * bytes, bytes)};
    uploader->upload(fields);
    const std::vector<const void*> addresses = uploader->receive();
    if (backend_->computes_on_host()) {
      EXPECT_EQ(addresses[0], fields[0].data());
    }
    for (std::size_t i = 0; i < fields.size(); ++i) {
      backend_->run(
          ConvertToFloat{floats, DType::kFloat32, addresses[i], results[i] + batch * floats});
    }
  }
  expect_near(results[0], shared, 0);
  expect_near(results[1], copied, 0);
}

}  // namespace
}  // namespace stoker::trainer
