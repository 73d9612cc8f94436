// Arithmetic on values. It is done in double precision and then rounded, so every vector level
// gives the same bits. No pointer needs any alignment.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "common/plan/field_plan.hpp"

namespace stoker {

// A value that the target type can't hold.
struct Misfit {
  std::size_t index = 0;
  std::string value;
};

class Converter {
 public:
  explicit Converter(Conversion conversion);

  // Stops at the first value that doesn't fit. The first is at the start of the last axis.
  std::optional<Misfit> convert(std::byte* target, const std::byte* source,
                                std::size_t count) const;

 private:
  std::optional<Misfit> convert_reals(std::byte* target, const std::byte* source, std::size_t count,
                                      std::size_t first) const;

  Conversion conversion_;
  // Repeated to beyond a block's length, so that a block can start anywhere along the last axis.
  std::vector<double> means_;
  std::vector<double> inverse_deviations_;
};

// The place of the first NaN, or `count`.
std::size_t find_missing(DType dtype, const std::byte* values, std::size_t count);

// netCDF's way of storing reals in fewer bits.
struct Packing {
  bool is_used = false;
  bool has_fill = false;  // which stands for NaN
  double fill = 0;
  double scale = 1;
  double offset = 0;

  auto operator<=>(const Packing&) const = default;
};

// `to` is a float type.
void unpack_values(const Packing& packing, DType from, DType to, std::byte* target,
                   const std::byte* source, std::size_t count);

// Reverses the bytes of each value, perhaps in place.
void swap_bytes(std::byte* target, const std::byte* source, std::size_t count,
                std::size_t value_bytes);

}  // namespace stoker
