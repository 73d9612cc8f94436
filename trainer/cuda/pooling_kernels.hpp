// Pooling. Padding takes no part, a NaN wins a maximum, and of equal values the first does.
#pragma once

#include <cstdint>

#include "trainer/device/portable.hpp"
#include "trainer/device/window.hpp"

namespace stoker::trainer {

struct IndexRange {
  std::size_t first;
  std::size_t end;

  STOKER_PORTABLE std::size_t size() const { return end - first; }
};

// The places of the input under the window `number`.
STOKER_PORTABLE inline IndexRange places_under(const WindowAxis& axis, std::size_t number) {
  const std::size_t start = number * axis.stride;
  const std::size_t end = start + axis.size - axis.pad_before;
  return {start > axis.pad_before ? start - axis.pad_before : 0,
          end < axis.input ? end : axis.input};
}

STOKER_PORTABLE inline IndexRange windows_over(const WindowAxis& axis, std::size_t place) {
  const std::size_t padded = place + axis.pad_before;
  const std::size_t end = padded / axis.stride + 1;
  return {padded < axis.size ? 0 : (padded - axis.size) / axis.stride + 1,
          end < axis.output ? end : axis.output};
}

// What a window, or a slice of one, comes to.
struct Pooled {
  float value;
  std::uint32_t winner;  // a maximum's position in its image

  STOKER_PORTABLE static Pooled of_nothing(PoolingKind kind, std::size_t position) {
    return {kind == PoolingKind::kMax ? -INFINITY : 0, static_cast<std::uint32_t>(position)};
  }

  STOKER_PORTABLE void take(PoolingKind kind, float other, std::size_t position) {
    if (kind == PoolingKind::kAverage) {
      value += other;
    } else if (!(other <= value) && !std::isnan(value)) {
      *this = {other, static_cast<std::uint32_t>(position)};
    }
  }
};

struct PooledArrays {
  float* values;
  std::uint32_t* winners;  // null for averages

  STOKER_PORTABLE void store(std::size_t i, Pooled pooled) const {
    values[i] = pooled.value;
    if (winners != nullptr) winners[i] = pooled.winner;
  }
};

// A large window, such as a global pooling's, is shared out in slices, which JoinSlices then joins.
struct PoolSlices {
  std::size_t count;  // samples times windows times slices
  std::size_t width;  // channels
  Window window;
  PoolingKind kind;
  std::size_t slices;
  const float* input;
  PooledArrays output;

  STOKER_PORTABLE void operator()(std::size_t slice, std::size_t c) const {
    const std::size_t number = slice / slices;
    const std::size_t across = window.columns.output;
    const IndexRange rows = places_under(window.rows, number / across % window.rows.output);
    const IndexRange columns = places_under(window.columns, number % across);
    const std::size_t sample = number / across / window.rows.output;
    const float* image = input + sample * window.rows.input * window.columns.input * width;

    const std::size_t taps = rows.size() * columns.size();
    const std::size_t end = (slice % slices + 1) * taps / slices;
    std::size_t tap = slice % slices * taps / slices;
    std::size_t row_start = (rows.first + tap / columns.size()) * window.columns.input;
    std::size_t column = columns.first + tap % columns.size();
    Pooled pooled = Pooled::of_nothing(kind, row_start + column);
    for (; tap < end; ++tap) {
      pooled.take(kind, image[(row_start + column) * width + c], row_start + column);
      if (++column < columns.end) continue;
      column = columns.first;
      row_start += window.columns.input;
    }
    if (kind == PoolingKind::kAverage) pooled.value /= static_cast<float>(taps);
    output.store(slice * width + c, pooled);
  }
};

struct JoinSlices {
  std::size_t count;  // samples times windows
  std::size_t width;
  PoolingKind kind;
  std::size_t slices;
  PooledArrays input;
  PooledArrays output;

  STOKER_PORTABLE void operator()(std::size_t number, std::size_t c) const {
    const std::size_t first = number * slices * width + c;
    Pooled pooled = Pooled::of_nothing(kind, winner_at(first));
    for (std::size_t i = first; i < first + slices * width; i += width) {
      pooled.take(kind, input.values[i], winner_at(i));
    }
    output.store(number * width + c, pooled);
  }

 private:
  STOKER_PORTABLE std::size_t winner_at(std::size_t i) const {
    return input.winners != nullptr ? input.winners[i] : 0;
  }
};

// Each value gathers from the windows over it, so no two threads add to one place.
struct PoolBackward {
  std::size_t count;  // samples times the input's positions
  std::size_t width;
  Window window;
  const std::uint32_t* winners;  // null for averages
  const float* output_gradient;
  float* input_gradient;

  STOKER_PORTABLE void operator()(std::size_t place, std::size_t c) const {
    const std::size_t positions = window.rows.input * window.columns.input;
    const std::size_t position = place % positions;
    const IndexRange rows = windows_over(window.rows, position / window.columns.input);
    const IndexRange columns = windows_over(window.columns, position % window.columns.input);
    float total = 0;
    for (std::size_t row = rows.first; row < rows.end; ++row) {
      const std::size_t start =
          (place / positions * window.rows.output + row) * window.columns.output;
      for (std::size_t column = columns.first; column < columns.end; ++column) {
        const std::size_t i = (start + column) * width + c;
        if (winners == nullptr) {
          const std::size_t taps =
              places_under(window.rows, row).size() * places_under(window.columns, column).size();
          total += output_gradient[i] / static_cast<float>(taps);
        } else if (winners[i] == position) {
          total += output_gradient[i];
        }
      }
    }
    input_gradient[place * width + c] = total;
  }
};

}  // namespace stoker::trainer
