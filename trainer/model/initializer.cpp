#include "trainer/model/initializer.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

namespace stoker::trainer {
namespace {

using Distribution = Initializer::Distribution;

// The deviation of a standard normal that is cut off at -2 and 2.
constexpr double kTruncatedDeviation = 0.87962566103423978;

// The standard fixes the engine's output, but not that of its distributions.
double draw_fraction(std::mt19937_64& engine) {
  return static_cast<double>(engine() >> 11) * 0x1p-53;
}

double draw_normal(std::mt19937_64& engine) {
  const double radius = std::sqrt(-2 * std::log(1 - draw_fraction(engine)));
  return radius * std::cos(2 * std::numbers::pi * draw_fraction(engine));
}

double draw(Distribution distribution, std::mt19937_64& engine) {
  if (distribution == Distribution::kConstant) return 0;
  if (distribution == Distribution::kUniform) return 2 * draw_fraction(engine) - 1;
  for (;;) {
    const double value = draw_normal(engine);
    if (distribution == Distribution::kNormal || std::abs(value) <= 2) return value;
  }
}

// A matrix whose rows, or columns if those are fewer, are normal draws made orthonormal in turn.
void draw_orthogonal(std::size_t columns, double gain, std::mt19937_64& engine,
                     std::span<float> values) {
  const std::size_t rows = values.size() / columns;
  std::vector<std::vector<double>> basis;
  for (std::size_t i = 0; i < std::min(rows, columns); ++i) {
    std::vector<double> line(std::max(rows, columns));
    for (double& value : line) value = draw_normal(engine);
    const auto along = [&](const std::vector<double>& other) {
      return std::transform_reduce(line.begin(), line.end(), other.begin(), 0.0);
    };
    for (const std::vector<double>& earlier : basis) {
      const double overlap = along(earlier);
      for (std::size_t j = 0; j < line.size(); ++j) line[j] -= overlap * earlier[j];
    }
    const double length = std::sqrt(along(line));
    for (std::size_t j = 0; j < line.size(); ++j) {
      line[j] /= length;
      values[rows <= columns ? i * columns + j : j * columns + i] =
          static_cast<float>(gain * line[j]);
    }
    basis.push_back(std::move(line));
  }
}

// A kernel's last two axes are its inputs and outputs, and the rest are its window.
double fan_of(Initializer::Fan fan, const Shape& shape) {
  const auto count = static_cast<double>(element_count(shape));
  if (shape.size() < 2) return count;
  const double in = count / static_cast<double>(shape.back());
  const double out = count / static_cast<double>(shape[shape.size() - 2]);
  if (fan == Initializer::Fan::kAverage) return (in + out) / 2;
  return fan == Initializer::Fan::kIn ? in : out;
}

}  // namespace

Initializer Initializer::variance_scaling(double scale, Fan fan, Distribution distribution) {
  double spread = std::sqrt(scale);
  if (distribution == Distribution::kUniform) spread *= std::numbers::sqrt3;
  if (distribution == Distribution::kTruncatedNormal) spread /= kTruncatedDeviation;
  return {distribution, 0, spread, fan, std::nullopt};
}

void initialize(const Initializer& initializer, const Shape& shape, std::uint64_t seed,
                std::uint64_t number, std::span<float> values) {
  // As in Keras, an initializer with its own seed gives the same values wherever it is used.
  const std::uint64_t key = initializer.seed.value_or(seed);
  std::seed_seq sequence{key & 0xffffffff, key >> 32, initializer.seed ? 0 : number + 1};
  std::mt19937_64 engine(sequence);
  const double spread =
      initializer.spread / (initializer.fan ? std::sqrt(fan_of(*initializer.fan, shape)) : 1);
  if (initializer.distribution == Distribution::kOrthogonal) {
    draw_orthogonal(shape.back(), spread, engine, values);
  } else if (initializer.distribution == Distribution::kIdentity) {
    std::ranges::fill(values, 0.0F);
    for (std::size_t i = 0; i < std::min(shape[0], shape[1]); ++i) {
      values[i * shape[1] + i] = static_cast<float>(spread);
    }
  } else {
    for (float& value : values) {
      value =
          static_cast<float>(initializer.centre + spread * draw(initializer.distribution, engine));
    }
  }
  if (initializer.opens_forget_gate) {
    std::ranges::fill(values.subspan(values.size() / 4, values.size() / 4), 1.0F);
  }
}

}  // namespace stoker::trainer
