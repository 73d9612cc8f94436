#include "trainer/cpu/winograd_tiles.hpp"

#include <cstring>

#include "trainer/cpu/vector_code.hpp"

namespace stoker::trainer {
namespace {

using Lanes = float __attribute__((vector_size(kWinogradLanes * sizeof(float))));

template <std::size_t kRows, std::size_t kColumns>
using Matrix = std::array<std::array<double, kColumns>, kRows>;

// The points are 0, ±kA, ±kB and infinity. These two lose fewer digits than the usual 1 and 2.
constexpr double kA = 0.625;
constexpr double kB = 1.5;
constexpr double kAA = kA * kA;
constexpr double kBB = kB * kB;
constexpr double kForA = 1 / (2 * kAA * (kAA - kBB));
constexpr double kForB = 1 / (2 * kBB * (kBB - kAA));

constexpr Matrix<6, 6> kInput{{{kAA * kBB, 0, -kAA - kBB, 0, 1, 0},
                               {0, -kA* kBB, -kBB, kA, 1, 0},
                               {0, kA* kBB, -kBB, -kA, 1, 0},
                               {0, -kB* kAA, -kAA, kB, 1, 0},
                               {0, kB* kAA, -kAA, -kB, 1, 0},
                               {0, kAA* kBB, 0, -kAA - kBB, 0, 1}}};
constexpr Matrix<6, 3> kKernel{{{1 / (kAA * kBB), 0, 0},
                                {kForA, kForA* kA, kForA* kAA},
                                {kForA, -kForA* kA, kForA* kAA},
                                {kForB, kForB* kB, kForB* kBB},
                                {kForB, -kForB* kB, kForB* kBB},
                                {0, 0, 1}}};
constexpr Matrix<6, 4> kOutput{{{1, 0, 0, 0},
                                {1, kA, kAA, kA* kAA},
                                {1, -kA, kAA, -kA* kAA},
                                {1, kB, kBB, kB* kBB},
                                {1, -kB, kBB, -kB* kBB},
                                {0, 0, 0, 1}}};

// Unrolled, so that the matrix's zeros and ones cost nothing.
template <const auto& kMatrix, bool kTransposed, std::size_t kOut, std::size_t kIn>
void multiply_lanes(const Lanes* in, Lanes* out, std::size_t out_gap) {
#pragma GCC unroll 6
  for (std::size_t row = 0; row < kOut; ++row) {
    Lanes sum = -Lanes{};
#pragma GCC unroll 6
    for (std::size_t i = 0; i < kIn; ++i) {
      const auto factor = static_cast<float>(kTransposed ? kMatrix[i][row] : kMatrix[row][i]);
      if (factor != 0) sum += in[i] * factor;
    }
    out[row * out_gap] = sum;
  }
}

// M X Mᵀ, or Mᵀ X M. `read` and `write` take a place in the tile, a channel and the values.
template <const auto& kMatrix, bool kTransposed, typename Read, typename Write>
void transform(std::size_t channels, const Read& read, const Write& write) {
  constexpr std::size_t kOut = kTransposed ? kMatrix[0].size() : kMatrix.size();
  constexpr std::size_t kIn = kTransposed ? kMatrix.size() : kMatrix[0].size();
  for (std::size_t channel = 0; channel < channels; channel += kWinogradLanes) {
    Lanes half[kOut * kIn];
    for (std::size_t column = 0; column < kIn; ++column) {
      Lanes in[kIn];
#pragma GCC unroll 6
      for (std::size_t row = 0; row < kIn; ++row) read(row * kIn + column, channel, in[row]);
      multiply_lanes<kMatrix, kTransposed, kOut, kIn>(in, half + column, kIn);
    }
    for (std::size_t row = 0; row < kOut; ++row) {
      Lanes out[kOut];
      multiply_lanes<kMatrix, kTransposed, kOut, kIn>(half + row * kIn, out, 1);
#pragma GCC unroll 6
      for (std::size_t column = 0; column < kOut; ++column)
        write(row * kOut + column, channel, out[column]);
    }
  }
}

template <const auto& kMatrix>
STOKER_VECTOR_LOOP void spread(const TilePlaces& from, std::size_t channels, float* points,
                               std::size_t gap) {
  transform<kMatrix, false>(
      channels,
      [&](std::size_t place, std::size_t channel, Lanes& values) {
        values = Lanes{};
        if (from[place] != nullptr) std::memcpy(&values, from[place] + channel, sizeof values);
      },
      [&](std::size_t point, std::size_t channel, const Lanes& values) {
        std::memcpy(points + point * gap + channel, &values, sizeof values);
      });
}

template <const auto& kMatrix>
STOKER_VECTOR_LOOP void gather(const float* points, std::size_t gap, std::size_t channels,
                               const TilePlaces& to, const float* bias, bool rectify) {
  transform<kMatrix, true>(
      channels,
      [&](std::size_t point, std::size_t channel, Lanes& values) {
        std::memcpy(&values, points + point * gap + channel, sizeof values);
      },
      [&](std::size_t place, std::size_t channel, const Lanes& values) {
        if (to[place] == nullptr) return;
        Lanes sum{};
        if (bias != nullptr) std::memcpy(&sum, bias + channel, sizeof sum);
        sum += values;
        if (rectify) sum = sum < 0 ? Lanes{} : sum;
        std::memcpy(to[place] + channel, &sum, sizeof sum);
      });
}

}  // namespace

void spread_input(const TilePlaces& from, std::size_t channels, float* points, std::size_t gap) {
  spread<kInput>(from, channels, points, gap);
}

void spread_kernel(const TilePlaces& from, std::size_t channels, float* points, std::size_t gap) {
  spread<kKernel>(from, channels, points, gap);
}

void spread_output(const TilePlaces& from, std::size_t channels, float* points, std::size_t gap) {
  spread<kOutput>(from, channels, points, gap);
}

void gather_kernel(const float* points, std::size_t gap, std::size_t channels,
                   const TilePlaces& to) {
  gather<kKernel>(points, gap, channels, to, nullptr, false);
}

void gather_output(const float* points, std::size_t gap, std::size_t channels, const TilePlaces& to,
                   const float* bias, bool rectify) {
  gather<kOutput>(points, gap, channels, to, bias, rectify);
}

}  // namespace stoker::trainer
