// Kernels over rows of `width` channels: biases, batch normalisation, PReLU and dropout.
#pragma once

#include <cstdint>

#include "trainer/device/portable.hpp"

namespace stoker::trainer {

struct ColumnValues {
  std::size_t count;
  std::size_t width;
  const float* values;

  STOKER_PORTABLE FloatPair operator()(std::size_t row, std::size_t c) const {
    return {values[row * width + c], 0};
  }
};

// The arrays may be one.
struct Rescale {
  std::size_t count;
  std::size_t width;
  const float* scales;   // null for ones
  const float* offsets;  // null for zeros
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const std::size_t i = row * width + c;
    output[i] =
        input[i] * (scales != nullptr ? scales[c] : 1) + (offsets != nullptr ? offsets[c] : 0);
  }
};

struct ChannelStatistics {
  float* means;
  float* inverse_deviations;  // 1 / sqrt(variance + epsilon)
};

// The first two moments about `centres`. About a point near the mean, no digits cancel.
struct ColumnMoments {
  std::size_t count;
  std::size_t width;
  const float* centres;
  const float* values;

  STOKER_PORTABLE FloatPair operator()(std::size_t row, std::size_t c) const {
    const float distance = values[row * width + c] - centres[c];
    return {distance, distance * distance};
  }
};

// Turns the two sums of ColumnMoments, in place, into statistics.
struct FinishMoments {
  std::size_t count;  // channels
  float rows;
  float epsilon;
  const float* centres;
  ChannelStatistics statistics;

  STOKER_PORTABLE void operator()(std::size_t c) const {
    const float shift = statistics.means[c] / rows;
    const float variance = statistics.inverse_deviations[c] / rows - shift * shift;
    statistics.means[c] = centres[c] + shift;
    statistics.inverse_deviations[c] = 1 / sqrtf((variance < 0 ? 0 : variance) + epsilon);
  }
};

// Keras averages the batch's own variance, where cuDNN and PyTorch average the unbiased one.
struct TrackStatistics {
  std::size_t count;  // channels
  float momentum;
  float rate;  // 1 - momentum
  float epsilon;
  ChannelStatistics batch;
  float* moving_means;
  float* moving_variances;

  STOKER_PORTABLE void operator()(std::size_t c) const {
    const float deviation = 1 / batch.inverse_deviations[c];
    const float variance = deviation * deviation - epsilon;
    moving_means[c] = moving_means[c] * momentum + batch.means[c] * rate;
    moving_variances[c] = moving_variances[c] * momentum + (variance < 0 ? 0 : variance) * rate;
  }
};

// What a normalisation by the moving statistics multiplies by.
struct MovingGains {
  std::size_t count;  // channels
  float epsilon;
  const float* scales;
  const float* moving_variances;
  float* gains;

  STOKER_PORTABLE void operator()(std::size_t c) const {
    gains[c] = scales[c] / sqrtf(moving_variances[c] + epsilon);
  }
};

struct Normalize {
  std::size_t count;
  std::size_t width;
  const float* means;
  const float* gains;
  const float* scales;  // null if they are in the gains
  const float* offsets;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const std::size_t i = row * width + c;
    output[i] = (input[i] - means[c]) * gains[c] * (scales != nullptr ? scales[c] : 1) + offsets[c];
  }
};

// Sums to the gradients of a normalisation's scales and offsets.
struct NormalizationSlopes {
  std::size_t count;
  std::size_t width;
  ChannelStatistics statistics;
  const float* input;
  const float* output_gradient;

  STOKER_PORTABLE FloatPair operator()(std::size_t row, std::size_t c) const {
    const std::size_t i = row * width + c;
    const float normal = (input[i] - statistics.means[c]) * statistics.inverse_deviations[c];
    return {output_gradient[i] * normal, output_gradient[i]};
  }
};

// Through the batch's statistics too.
struct NormalizeBackward {
  std::size_t count;
  std::size_t width;
  float row_share;  // 1 / count
  ChannelStatistics statistics;
  const float* scales;
  const float* scale_gradient;
  const float* offset_gradient;
  const float* input;
  const float* output_gradient;
  float* input_gradient;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const std::size_t i = row * width + c;
    const float inverse = statistics.inverse_deviations[c];
    const float normal = (input[i] - statistics.means[c]) * inverse;
    const float common = (offset_gradient[c] + normal * scale_gradient[c]) * row_share;
    input_gradient[i] = (output_gradient[i] - common) * inverse * scales[c];
  }
};

// PReLU's output if `values` is its input, and its input's gradient if `values` is its output's.
struct LeakByChannel {
  std::size_t count;
  std::size_t width;
  const float* slopes;
  const float* input;
  const float* values;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const std::size_t i = row * width + c;
    const float slope = slopes[c];
    output[i] = values[i] * (input[i] < 0 ? slope : (input[i] > 0 ? 1.0F : 0.0F));
  }
};

// Sums to the gradient of PReLU's slopes.
struct LeakSlopes {
  std::size_t count;
  std::size_t width;
  const float* input;
  const float* output_gradient;

  STOKER_PORTABLE FloatPair operator()(std::size_t row, std::size_t c) const {
    const std::size_t i = row * width + c;
    return {(input[i] < 0 ? input[i] : 0) * output_gradient[i], 0};
  }
};

// A bijection of 32-bit words in which each bit affects all the others: MurmurHash3's last step.
STOKER_PORTABLE inline std::uint32_t scramble(std::uint32_t word) {
  word = (word ^ (word >> 16)) * 0x85ebca6bU;
  word = (word ^ (word >> 13)) * 0xc2b2ae35U;
  return word ^ (word >> 16);
}

// The mask is a hash of the key and the place. So it is the same on every device and is never
// stored: the backward pass is this kernel again, over the gradient.
struct Drop {
  std::size_t count;
  std::size_t width;
  std::size_t rows_alike;  // so many rows in a run share a mask
  std::uint64_t key;
  std::uint32_t least_kept;  // the rate times 2^32
  float gain;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t row, std::size_t c) const {
    const auto place = static_cast<std::uint32_t>(row / rows_alike * width + c);
    const std::uint32_t draw = scramble(scramble(place + static_cast<std::uint32_t>(key)) ^
                                        static_cast<std::uint32_t>(key >> 32));
    output[row * width + c] = input[row * width + c] * (draw >= least_kept ? gain : 0);
  }
};

}  // namespace stoker::trainer
