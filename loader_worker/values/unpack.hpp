// Stored numbers that stand for others, or for none.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "common/spec/dtype.hpp"

namespace stoker {

// A value of the stored type, in the low bytes.
using StoredValue = std::uint64_t;

// Nothing unless the type holds exactly that number.
std::optional<StoredValue> as_stored(long double number, DType dtype);

// What netCDF fills a variable with unless told. It also marks gaps among integers that are held.
std::optional<long double> default_fill(DType dtype);

// netCDF's way of storing reals in fewer bits, and gaps among them.
struct Packing {
  bool is_used = false;
  std::optional<StoredValue> least;  // what lies beyond these is a gap
  std::optional<StoredValue> most;
  bool scales = false;
  double scale = 1;
  double offset = 0;

  auto operator<=>(const Packing&) const = default;
};

// Gaps become NaN, or the default_fill of an integer type, which then holds all of `from`.
void unpack_values(const Packing& packing, std::span<const StoredValue> gaps, DType from, DType to,
                   std::byte* target, const std::byte* source, std::size_t count);

}  // namespace stoker
