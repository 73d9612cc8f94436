// Pooling. Padding takes no part, a NaN wins a maximum, and of equal values the first does.
// Neighbouring threads have neighbouring channels.
#pragma once

#include "trainer/cuda/divisor.hpp"
#include "trainer/graph/element.hpp"

namespace stoker::trainer {

struct IndexRange {
  std::uint32_t first;
  std::uint32_t end;

  STOKER_PORTABLE std::uint32_t size() const { return end - first; }
};

struct PoolingAxis {
  Divisor input;
  Divisor output;
  Divisor stride;
  std::uint32_t size;
  std::uint32_t pad_before;

  STOKER_PORTABLE IndexRange places_under(std::uint32_t window) const {
    const std::uint32_t start = window * stride.value;
    const std::uint32_t end = start + size - pad_before;
    return {start > pad_before ? start - pad_before : 0, end < input.value ? end : input.value};
  }

  STOKER_PORTABLE IndexRange windows_over(std::uint32_t place) const {
    const std::uint32_t padded = place + pad_before;
    const std::uint32_t end = stride.quotient(padded) + 1;
    return {padded < size ? 0 : stride.quotient(padded - size) + 1,
            end < output.value ? end : output.value};
  }
};

// A position counts through the samples, layers, rows and columns.
struct PoolingArrays {
  PoolingAxis layers;
  PoolingAxis rows;
  PoolingAxis columns;
  Element element;  // float32 or bfloat16
  const void* from;
  void* to;
  std::uint32_t* winners;  // each maximum's position; null for averages

  STOKER_PORTABLE float read(std::uint32_t i) const {
    return element == Element::kBfloat16 ? read_number(Element::kBfloat16, from, i)
                                         : read_number(Element::kFloat32, from, i);
  }
};

struct Pool : PoolingArrays {
  std::uint32_t count;  // the output's positions
  std::uint32_t width;  // channels

  STOKER_PORTABLE void operator()(std::uint32_t position, std::uint32_t channel) const {
    std::uint32_t sample = position;
    const IndexRange across = columns.places_under(columns.output.split(sample));
    const IndexRange down = rows.places_under(rows.output.split(sample));
    const IndexRange deep = layers.places_under(layers.output.split(sample));
    const auto start_of_row = [&](std::uint32_t layer, std::uint32_t row) {
      return ((sample * layers.input.value + layer) * rows.input.value + row) * columns.input.value;
    };
    float pooled = winners != nullptr ? -INFINITY : 0;
    std::uint32_t winner = start_of_row(deep.first, down.first) + across.first;
    for (std::uint32_t layer = deep.first; layer < deep.end; ++layer) {
      for (std::uint32_t row = down.first; row < down.end; ++row) {
        const std::uint32_t start = start_of_row(layer, row);
        for (std::uint32_t at = start + across.first; at < start + across.end; ++at) {
          const float value = read(at * width + channel);
          if (winners == nullptr) {
            pooled += value;
          } else if (!(value <= pooled) && !std::isnan(pooled)) {
            pooled = value;
            winner = at;
          }
        }
      }
    }
    const std::uint32_t i = position * width + channel;
    if (winners != nullptr) {
      winners[i] = winner;
    } else {
      pooled /= static_cast<float>(deep.size() * down.size() * across.size());
    }
    store(element, pooled, to, i);
  }
};

// Each value gathers from the windows over it, so no two threads add to one place.
struct PoolBackward : PoolingArrays {
  std::uint32_t count;  // the input's positions
  std::uint32_t width;

  STOKER_PORTABLE void operator()(std::uint32_t position, std::uint32_t channel) const {
    std::uint32_t sample = position;
    const IndexRange across = columns.windows_over(columns.input.split(sample));
    const IndexRange down = rows.windows_over(rows.input.split(sample));
    const IndexRange deep = layers.windows_over(layers.input.split(sample));
    float total = 0;
    for (std::uint32_t layer = deep.first; layer < deep.end; ++layer) {
      for (std::uint32_t row = down.first; row < down.end; ++row) {
        const std::uint32_t start =
            ((sample * layers.output.value + layer) * rows.output.value + row) *
            columns.output.value;
        for (std::uint32_t column = across.first; column < across.end; ++column) {
          const std::uint32_t i = (start + column) * width + channel;
          if (winners == nullptr) {
            total += read(i) / static_cast<float>(layers.places_under(layer).size() *
                                                  rows.places_under(row).size() *
                                                  columns.places_under(column).size());
          } else if (winners[i] == position) {
            total += read(i);
          }
        }
      }
    }
    const std::uint32_t own = position * width + channel;
    store(element, total, to, own);
  }
};

}  // namespace stoker::trainer
