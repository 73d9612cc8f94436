// Arithmetic on values. It is done in double precision and then rounded, so every vector level
// gives the same bits. No pointer needs any alignment.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "common/plan/field_plan.hpp"

namespace stoker {

// Neighbouring steps of arithmetic, fused into one pass, in this order.
struct Conversion {
  DType from = DType::kFloat32;
  DType to = DType::kFloat32;
  std::optional<std::int64_t> gap;  // among integers
  std::optional<double> fill;
  bool scales = false;
  double scale = 1;
  double offset = 0;
  std::span<const double> mean;  // for each channel; empty without `normalize`
  std::span<const double> deviation;
  std::uint64_t channel_stride = 1;
  Rounding rounding = Rounding::kAmongReals;

  bool has_arithmetic() const { return scales || !mean.empty(); }
  bool is_copy() const { return from == to && !fill && !has_arithmetic(); }
};

// A value that the target type can't hold.
struct Misfit {
  std::size_t index = 0;
  std::string value;
};

class Converter {
 public:
  explicit Converter(const Conversion& conversion);

  // Stops at the first value that doesn't fit. So many of a row come before the first.
  std::optional<Misfit> convert(std::byte* target, const std::byte* source, std::size_t count,
                                std::size_t skipped = 0) const;

 private:
  std::optional<Misfit> convert_reals(std::byte* target, const std::byte* source, std::size_t count,
                                      std::size_t first) const;
  void normalize(double* values, std::size_t count, std::size_t first) const;

  Conversion conversion_;
  // An entry serves `run_` neighbouring values, and the table then starts again.
  std::vector<double> means_;
  std::vector<double> inverse_deviations_;
  std::uint64_t run_ = 1;
};

// For a type that holds them all.
void promote_values(DType from, DType to, std::byte* target, const std::byte* source,
                    std::size_t count);

// value * scale + offset, as a float type. What is too large for that becomes infinite.
void scale_values(DType from, DType to, double scale, double offset, std::byte* target,
                  const std::byte* source, std::size_t count);

// The place of the first NaN or `gap`, or `count`.
std::size_t find_missing(DType dtype, std::optional<std::int64_t> gap, const std::byte* values,
                         std::size_t count);

// A bool for each value: whether it is neither 0, NaN nor `gap`.
void find_nonzero(DType dtype, std::optional<std::int64_t> gap, const std::byte* values,
                  std::size_t count, std::byte* flags);

// Reverses the bytes of each value, perhaps in place.
void swap_bytes(std::byte* target, const std::byte* source, std::size_t count,
                std::size_t value_bytes);

}  // namespace stoker
