#include "tests/unit/trainer/reference/plain_steps.hpp"

#include <algorithm>

namespace stoker::trainer {
namespace {

// One value under a window: its place in the window, and in the batch's input.
struct Tap {
  std::size_t offset;
  std::size_t position;
};

// Those of one of a batch's windows that are no padding, in order.
std::vector<Tap> taps_of(const Window& window, std::size_t number) {
  std::size_t windows = window.output_positions();
  std::vector<Tap> taps{{0, number / windows}};
  for (const WindowAxis& axis : window.axes) {
    windows /= axis.output;
    const std::size_t start = number / windows % axis.output * axis.stride - axis.pad_before;
    std::vector<Tap> finer;
    for (const Tap& tap : taps) {
      for (std::size_t i = 0; i < axis.size; ++i) {
        const std::size_t place = start + i * axis.dilation;
        if (place >= axis.input) continue;
        finer.push_back({tap.offset * axis.size + i, tap.position * axis.input + place});
      }
    }
    taps = std::move(finer);
  }
  return taps;
}

double logistic(double x) {
  return 1 / (1 + std::exp(-x));
}

// Adds `row` times `matrix` to a row of the bias.
Doubles affine(const double* row, const Doubles& matrix, const double* bias, std::size_t columns) {
  Doubles sums(bias, bias + columns);
  for (std::size_t i = 0; i < matrix.size(); ++i) sums[i % columns] += row[i / columns] * matrix[i];
  return sums;
}

}  // namespace

Doubles plain_product(const Doubles& a, const Doubles& b, std::size_t rows, std::size_t depth,
                      std::size_t columns) {
  Doubles c(a.size() / depth * columns);
  for (std::size_t i = 0; i < a.size(); ++i) {
    const std::size_t row_of_b = i / depth / rows * depth + i % depth;
    for (std::size_t column = 0; column < columns; ++column) {
      c[i / depth * columns + column] += a[i] * b[row_of_b * columns + column];
    }
  }
  return c;
}

Doubles plain_convolution(const Convolution& shape, const Doubles& first, const Doubles& second,
                          const Doubles& bias) {
  using enum Convolution::Pass;
  const std::size_t depth = shape.channels / shape.groups;
  Doubles result(shape.pass == kForward
                     ? shape.output_values()
                     : (shape.pass == kToInput ? shape.input_values() : shape.kernel_values()));
  for (std::size_t window = 0; window < shape.output_values() / shape.filters; ++window) {
    for (const Tap& tap : taps_of(shape.window, window)) {
      for (std::size_t filter = 0; filter < shape.filters; ++filter) {
        const std::size_t group = filter / (shape.filters / shape.groups);
        const std::size_t y = window * shape.filters + filter;
        for (std::size_t channel = 0; channel < depth; ++channel) {
          const std::size_t x = tap.position * shape.channels + group * depth + channel;
          const std::size_t w = (tap.offset * depth + channel) * shape.filters + filter;
          if (shape.pass == kForward) result[y] += first[x] * second[w];
          if (shape.pass == kToInput) result[x] += first[y] * second[w];
          if (shape.pass == kToKernel) result[w] += first[x] * second[y];
        }
      }
    }
  }
  for (std::size_t y = 0; y < result.size(); ++y) {
    if (shape.has_bias) result[y] += bias[y % shape.filters];
    if (shape.rectify && result[y] < 0) result[y] = 0;
  }
  return result;
}

Doubles plain_pooling(const Pooling& shape, const Doubles& input, const Doubles& pull) {
  const std::size_t windows = shape.samples * shape.window.output_positions();
  Doubles result(shape.is_gradient ? input.size() : windows * shape.channels);
  for (std::size_t window = 0; window < windows; ++window) {
    const std::vector<Tap> taps = taps_of(shape.window, window);
    for (std::size_t channel = 0; channel < shape.channels; ++channel) {
      std::vector<std::size_t> members;
      members.reserve(taps.size());
      for (const Tap& tap : taps) members.push_back(tap.position * shape.channels + channel);
      if (shape.kind == PoolingKind::kMax) {
        members = {*std::ranges::max_element(members, {}, [&](auto x) { return input[x]; })};
      }
      const std::size_t y = window * shape.channels + channel;
      for (const std::size_t x : members) {
        result[shape.is_gradient ? x : y] +=
            (shape.is_gradient ? pull[y] : input[x]) / static_cast<double>(members.size());
      }
    }
  }
  return result;
}

Doubles plain_gather(const Gather& shape, const Doubles& from, const Doubles& ids) {
  Doubles result((shape.is_gradient ? shape.rows : shape.count) * shape.width);
  for (std::size_t i = 0; i < shape.count * shape.width; ++i) {
    const double id = ids[i / shape.width];
    if (id < 0 || id >= static_cast<double>(shape.rows)) continue;
    const std::size_t entry = static_cast<std::size_t>(id) * shape.width + i % shape.width;
    result[shape.is_gradient ? entry : i] += from[shape.is_gradient ? i : entry];
  }
  return result;
}

Doubles plain_recurrence(const Recurrence& shape, const Doubles& input, const Doubles& kernel,
                         const Doubles& recurrent_kernel, Doubles bias) {
  const std::size_t units = shape.units;
  const std::size_t columns = shape.gate_floats();
  bias.resize(2 * columns);
  const auto bend = [&](double x) {
    if (shape.activation == CellActivation::kTanh) return std::tanh(x);
    return shape.activation == CellActivation::kRelu ? std::max(x, 0.0) : x;
  };
  Doubles output;
  std::vector<Doubles> states(shape.samples, Doubles(units));
  std::vector<Doubles> memories = states;
  for (std::size_t row = 0; row < shape.steps * shape.samples; ++row) {
    Doubles& state = states[row % shape.samples];
    Doubles& memory = memories[row % shape.samples];
    const Doubles x = affine(&input[row * shape.width], kernel, bias.data(), columns);
    const Doubles h = affine(state.data(), recurrent_kernel, &bias[columns], columns);
    for (std::size_t u = 0; u < units; ++u) {
      const auto sum = [&](std::size_t gate) { return x[gate * units + u] + h[gate * units + u]; };
      if (shape.cell == CellKind::kLstm) {
        memory[u] = logistic(sum(1)) * memory[u] + logistic(sum(0)) * bend(sum(2));
        state[u] = logistic(sum(3)) * bend(memory[u]);
      } else {
        const double fresh = bend(x[2 * units + u] + logistic(sum(1)) * h[2 * units + u]);
        state[u] = std::lerp(fresh, state[u], logistic(sum(0)));
      }
    }
    output.insert(output.end(), state.begin(), state.end());
  }
  return output;
}

}  // namespace stoker::trainer
