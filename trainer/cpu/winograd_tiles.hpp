// The transforms of Winograd's convolution, for one tile and all of its channels.
#pragma once

#include <array>
#include <cstddef>

namespace stoker::trainer {

inline constexpr std::size_t kWinogradLanes = 8;  // channels come in multiples of it
inline constexpr std::size_t kWinogradPoints = 36;

// Where each place of a tile has its channels, row by row. Null is outside the image.
using TilePlaces = std::array<float*, kWinogradPoints>;

// A tile's points lie `gap` floats apart.
void spread_input(const TilePlaces& from, std::size_t channels, float* points, std::size_t gap);
void spread_kernel(const TilePlaces& from, std::size_t channels, float* points, std::size_t gap);
void spread_output(const TilePlaces& from, std::size_t channels, float* points, std::size_t gap);

void gather_kernel(const float* points, std::size_t gap, std::size_t channels,
                   const TilePlaces& to);
// `bias` may be null.
void gather_output(const float* points, std::size_t gap, std::size_t channels, const TilePlaces& to,
                   const float* bias, bool rectify);

}  // namespace stoker::trainer
