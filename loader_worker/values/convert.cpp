#include "loader_worker/values/convert.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "common/os/vector_level.hpp"
#include "loader_worker/values/half_floats.hpp"

namespace stoker {
namespace {

// Values pass through a block of a wide type that stays in the first-level cache. That takes a loop
// for each type, where direct conversions would take one for each pair.
constexpr std::size_t kBlockValues = 1024;

template <typename Value>
Value load(const std::byte* values, std::size_t index) {
  Value value;
  std::memcpy(&value, values + index * sizeof(Value), sizeof(Value));
  return value;
}

template <typename Value>
void store(std::byte* values, std::size_t index, Value value) {
  std::memcpy(values + index * sizeof(Value), &value, sizeof(Value));
}

template <typename Visitor>
auto visit_dtype(DType dtype, const Visitor& visitor) {
  switch (dtype) {
    case DType::kInt8: return visitor(std::int8_t{});
    case DType::kInt16: return visitor(std::int16_t{});
    case DType::kInt32: return visitor(std::int32_t{});
    case DType::kInt64: return visitor(std::int64_t{});
    case DType::kBool:
    case DType::kUInt8: return visitor(std::uint8_t{});
    case DType::kUInt16: return visitor(std::uint16_t{});
    case DType::kUInt32: return visitor(std::uint32_t{});
    case DType::kUInt64: return visitor(std::uint64_t{});
    case DType::kFloat16: return visitor(_Float16{});
    case DType::kFloat32: return visitor(float{});
    default: break;  // complex values are converted as their parts
  }
  return visitor(double{});
}

template <typename Wide>
void widen(DType from, Wide* __restrict wide, const std::byte* source, std::size_t count) {
  visit_dtype(from, [=]<typename From>(From) {
    if constexpr (std::is_floating_point_v<Wide> && std::is_same_v<From, _Float16>) {
      vectorised([=] {
        for (std::size_t i = 0; i < count; ++i)
          wide[i] = value_of_half(load<std::uint16_t>(source, i));
      });
    } else if constexpr (std::is_floating_point_v<Wide> || std::is_integral_v<From>) {
      vectorised([=] {
        // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here
        for (std::size_t i = 0; i < count; ++i) wide[i] = static_cast<Wide>(load<From>(source, i));
      });
    }
  });
}

// Stores the values for which `fits` holds, and returns the place of the first for which it
// doesn't.
template <typename To, typename Wide, typename Fits>
std::size_t narrow(std::byte* __restrict target, const Wide* wide, std::size_t count, Fits fits) {
  const bool all_fit = vectorised([=] {
    std::uint64_t misfits = 0;
    for (std::size_t i = 0; i < count; ++i) misfits |= fits(wide[i]) ? 0 : 1;
    if (misfits != 0) return false;
    for (std::size_t i = 0; i < count; ++i) {
      if constexpr (std::is_same_v<To, _Float16>) {
        store(target, i, half_bits_of(wide[i]));
      } else {
        store(target, i, static_cast<To>(wide[i]));
      }
    }
    return true;
  });
  return all_fit ? count : std::find_if_not(wide, wide + count, fits) - wide;
}

std::size_t narrow_reals(DType to, std::byte* target, const double* wide, std::size_t count) {
  return visit_dtype(to, [=]<typename To>(To) {
    if constexpr (std::is_integral_v<To>) {
      const auto least = static_cast<double>(std::numeric_limits<To>::min());
      const double beyond = to == DType::kBool ? 2 : std::ldexp(1, std::numeric_limits<To>::digits);
      return narrow<To>(target, wide, count, [=](double value) {
        return (value >= least) & (value < beyond) & (value == std::nearbyint(value));
      });
    } else {
      // Infinity and NaN fit. A finite value that would round to infinity doesn't.
      constexpr double kInfinity = std::numeric_limits<double>::infinity();
      constexpr double kOverflow = sizeof(To) == 2   ? 65520
                                   : sizeof(To) == 4 ? 0x1.ffffffp127
                                                     : kInfinity;
      return narrow<To>(target, wide, count, [](double value) {
        return !(std::fabs(value) >= kOverflow) | (std::fabs(value) == kInfinity);
      });
    }
  });
}

std::size_t narrow_integers(const Conversion& conversion, std::byte* target,
                            const std::int64_t* wide, std::size_t count) {
  return visit_dtype(conversion.to, [=]<typename To>(To) -> std::size_t {
    if constexpr (std::is_integral_v<To>) {
      using Limits = std::numeric_limits<std::conditional_t<sizeof(To) == 8, std::int64_t, To>>;
      // A uint64 beyond the range of int64 has turned negative.
      const std::int64_t least =
          std::is_unsigned_v<To> || conversion.from == DType::kUInt64 ? 0 : +Limits::min();
      const std::int64_t most = conversion.to == DType::kBool ? 1 : Limits::max();
      return narrow<To>(target, wide, count,
                        [=](std::int64_t value) { return (value >= least) & (value <= most); });
    }
    return 0;
  });
}

std::optional<Misfit> convert_integer_block(const Conversion& conversion, std::byte* target,
                                            const std::byte* source, std::size_t count) {
  alignas(64) std::array<std::int64_t, kBlockValues> wide;
  widen(conversion.from, wide.data(), source, count);
  const std::size_t stored = narrow_integers(conversion, target, wide.data(), count);
  if (stored == count) return std::nullopt;
  return Misfit{stored, conversion.from == DType::kUInt64
                            ? std::to_string(static_cast<std::uint64_t>(wide[stored]))
                            : std::to_string(wide[stored])};
}

// Adding -0 keeps the sign of a zero, as leaving out the addition would.
void scale_values(double* values, std::size_t count, double scale, double offset) {
  vectorised([=, offset = offset == 0 ? -0.0 : offset] {
    for (std::size_t i = 0; i < count; ++i) values[i] = values[i] * scale + offset;
  });
}

template <typename Bits>
std::size_t find_beyond(const std::byte* values, std::size_t count, Bits infinity) {
  const auto is_nan = [=](std::size_t i) {
    return static_cast<Bits>(load<Bits>(values, i) << 1) > static_cast<Bits>(infinity << 1);
  };
  const bool has_any = vectorised([=] {
    Bits found = 0;
    for (std::size_t i = 0; i < count; ++i) found |= is_nan(i) ? 1 : 0;
    return found != 0;
  });
  std::size_t index = has_any ? 0 : count;
  while (index < count && !is_nan(index)) ++index;
  return index;
}

template <typename Value, typename Swap>
void swap_values(std::byte* target, const std::byte* source, std::size_t count, Swap swap) {
  vectorised([=] {
    for (std::size_t i = 0; i < count; ++i) store<Value>(target, i, swap(load<Value>(source, i)));
  });
}

}  // namespace

Converter::Converter(Conversion conversion) : conversion_(std::move(conversion)) {
  const std::size_t width = conversion_.mean.size();
  for (std::size_t index = 0; width > 0 && index < width + kBlockValues; ++index) {
    const double deviation = conversion_.deviation[index % width];
    means_.push_back(conversion_.mean[index % width]);
    inverse_deviations_.push_back(deviation > 0 ? 1 / deviation : 1);
  }
}

std::optional<Misfit> Converter::convert(std::byte* target, const std::byte* source,
                                         std::size_t count) const {
  const std::size_t from_bytes = dtype_size(conversion_.from);
  const std::size_t to_bytes = dtype_size(conversion_.to);
  if (conversion_.is_copy()) {
    std::memcpy(target, source, count * from_bytes);
    return std::nullopt;
  }
  const bool stays_whole = !conversion_.has_arithmetic() &&
                           dtype_kind(conversion_.from) != NumberKind::kFloat &&
                           dtype_kind(conversion_.to) != NumberKind::kFloat;
  for (std::size_t first = 0; first < count; first += kBlockValues) {
    std::byte* to = target + first * to_bytes;
    const std::byte* from = source + first * from_bytes;
    const std::size_t values = std::min(kBlockValues, count - first);
    auto misfit = stays_whole ? convert_integer_block(conversion_, to, from, values)
                              : convert_reals(to, from, values, first);
    if (!misfit) continue;
    misfit->index += first;
    return misfit;
  }
  return std::nullopt;
}

std::optional<Misfit> Converter::convert_reals(std::byte* target, const std::byte* source,
                                               std::size_t count, std::size_t first) const {
  alignas(64) std::array<double, kBlockValues> wide;
  double* values = wide.data();
  widen(conversion_.from, values, source, count);
  if (conversion_.fills_missing) {
    vectorised([=, fill = conversion_.fill] {
      for (std::size_t i = 0; i < count; ++i) values[i] = std::isnan(values[i]) ? fill : values[i];
    });
  }
  if (conversion_.scales) scale_values(values, count, conversion_.scale, conversion_.offset);
  if (!means_.empty()) {
    const std::size_t column = first % conversion_.mean.size();
    vectorised([=, means = &means_[column], inverses = &inverse_deviations_[column]] {
      for (std::size_t i = 0; i < count; ++i) values[i] = (values[i] - means[i]) * inverses[i];
    });
  }
  if (conversion_.has_arithmetic() && dtype_kind(conversion_.to) != NumberKind::kFloat) {
    vectorised([=] {
      for (std::size_t i = 0; i < count; ++i) values[i] = std::nearbyint(values[i]);
    });
  }
  const std::size_t stored = narrow_reals(conversion_.to, target, values, count);
  if (stored == count) return std::nullopt;
  return Misfit{stored, fmt::format("{}", values[stored])};
}

std::size_t find_missing(DType dtype, const std::byte* values, std::size_t count) {
  if (dtype == DType::kFloat16) return find_beyond<std::uint16_t>(values, count, 0x7c00);
  if (dtype == DType::kFloat32) return find_beyond<std::uint32_t>(values, count, 0x7f80'0000);
  if (dtype == DType::kFloat64)
    return find_beyond<std::uint64_t>(values, count, 0x7ff0'0000'0000'0000);
  return count;
}

void unpack_values(const Packing& packing, DType from, DType to, std::byte* target,
                   const std::byte* source, std::size_t count) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  alignas(64) std::array<double, kBlockValues> wide;
  double* values = wide.data();
  for (std::size_t first = 0; first < count; first += kBlockValues) {
    const std::size_t block = std::min(kBlockValues, count - first);
    widen(from, values, source + first * dtype_size(from), block);
    vectorised([=, fill = packing.has_fill ? packing.fill : kNan] {
      for (std::size_t i = 0; i < block; ++i) values[i] = values[i] == fill ? kNan : values[i];
    });
    scale_values(values, block, packing.scale, packing.offset);
    const auto any = [](double) { return true; };
    std::byte* place = target + first * dtype_size(to);
    to == DType::kFloat32 ? narrow<float>(place, values, block, any)
                          : narrow<double>(place, values, block, any);
  }
}

void swap_bytes(std::byte* target, const std::byte* source, std::size_t count,
                std::size_t value_bytes) {
  if (value_bytes == 2) {
    swap_values<std::uint16_t>(target, source, count,
                               [](std::uint16_t value) { return __builtin_bswap16(value); });
  } else if (value_bytes == 4) {
    swap_values<std::uint32_t>(target, source, count,
                               [](std::uint32_t value) { return __builtin_bswap32(value); });
  } else if (value_bytes == 8) {
    swap_values<std::uint64_t>(target, source, count,
                               [](std::uint64_t value) { return __builtin_bswap64(value); });
  } else {
    std::memmove(target, source, count);
  }
}

}  // namespace stoker
