#pragma once

#include <cfloat>
#include <cstdint>

#include "common/spec/dtype.hpp"
#include "trainer/device/portable.hpp"

namespace stoker::trainer {

STOKER_PORTABLE inline float half_to_float(std::uint16_t bits) {
  const int exponent = (bits >> 10) & 31;
  const auto fraction = static_cast<float>(bits & 1023);
  float magnitude = fraction * 0x1p-24F;
  if (exponent > 0)
    magnitude = (fraction + 1024) * static_cast<float>(1 << (exponent - 1)) * 0x1p-24F;
  if (exponent == 31) magnitude = fraction == 0 ? INFINITY : NAN;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

template <typename Stored>
STOKER_PORTABLE float read_as(const void* values, std::size_t i) {
  return static_cast<float>(static_cast<const Stored*>(values)[i]);
}

STOKER_PORTABLE inline float read_as_float(DType dtype, const void* values, std::size_t i) {
  switch (dtype) {
    case DType::kBool: return read_as<std::uint8_t>(values, i) != 0 ? 1 : 0;
    case DType::kInt8: return read_as<std::int8_t>(values, i);
    case DType::kInt16: return read_as<std::int16_t>(values, i);
    case DType::kInt32: return read_as<std::int32_t>(values, i);
    case DType::kInt64: return read_as<std::int64_t>(values, i);
    case DType::kUInt8: return read_as<std::uint8_t>(values, i);
    case DType::kUInt16: return read_as<std::uint16_t>(values, i);
    case DType::kUInt32: return read_as<std::uint32_t>(values, i);
    case DType::kUInt64: return read_as<std::uint64_t>(values, i);
    case DType::kFloat16: return half_to_float(static_cast<const std::uint16_t*>(values)[i]);
    case DType::kFloat32: return read_as<float>(values, i);
    case DType::kFloat64: return read_as<double>(values, i);
    case DType::kComplex64:
    case DType::kComplex128: break;  // refused before training
  }
  return NAN;
}

struct ConvertToFloat {
  static constexpr DType kLastKind = DType::kFloat64;
  std::size_t count;
  DType kind;
  const void* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    output[i] = read_as_float(kind, input, i);
  }
};

// By default every finite number.
struct ValueRange {
  float least = -FLT_MAX;
  float most = FLT_MAX;
  bool whole = false;

  STOKER_PORTABLE bool holds(float value) const {
    return value >= least && value <= most && (!whole || value == floorf(value));
  }
};

struct CountOutside {
  std::size_t count;
  ValueRange range;
  const float* values;

  STOKER_PORTABLE float operator()(std::size_t i) const { return range.holds(values[i]) ? 0 : 1; }
};

struct Fill {
  std::size_t count;
  float value;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const { output[i] = value; }
};

struct AddTo {
  std::size_t count;
  const float* addend;
  float* total;

  STOKER_PORTABLE void operator()(std::size_t i) const { total[i] += addend[i]; }
};

// The output may be either input.
struct Combine {
  std::size_t count;
  float first_weight;
  const float* first;
  float second_weight;
  const float* second;  // may be null
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    output[i] = first_weight * first[i] + (second != nullptr ? second_weight * second[i] : 0);
  }
};

struct AddBias {
  std::size_t count;
  std::size_t channels;
  const float* bias;  // may be null
  bool rectify;
  float* values;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const float value = values[i] + (bias != nullptr ? bias[i % channels] : 0);
    values[i] = rectify && value < 0 ? 0 : value;
  }
};

struct Transpose {
  std::size_t count;
  std::size_t input_columns;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    const std::size_t input_rows = count / input_columns;
    output[i] = input[i % input_rows * input_columns + i / input_rows];
  }
};

// Copies images into frames of another size, shifted down and to the right. What the input doesn't
// cover is zero, so a positive shift pads and a negative one crops.
struct Reframe {
  struct Frame {
    std::size_t rows;
    std::size_t row_floats;  // columns times channels
  };
  std::size_t count;  // of the output
  Frame from;
  Frame to;
  std::ptrdiff_t rows_down;
  std::ptrdiff_t floats_right;
  const float* input;
  float* output;

  STOKER_PORTABLE void operator()(std::size_t i) const {
    // What lies before the input wraps around, and so fails the same test as what lies after it.
    const std::size_t place = i % to.row_floats - floats_right;
    const std::size_t row = i / to.row_floats % to.rows - rows_down;
    const std::size_t sample = i / to.row_floats / to.rows;
    const bool covered = row < from.rows && place < from.row_floats;
    output[i] = covered ? input[(sample * from.rows + row) * from.row_floats + place] : 0;
  }
};

}  // namespace stoker::trainer
