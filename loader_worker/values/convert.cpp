#include "loader_worker/values/convert.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "common/arithmetic.hpp"
#include "common/error.hpp"
#include "common/os/vector_level.hpp"
#include "loader_worker/values/half_floats.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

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
  if (conversion.gap && conversion.fill) {
    std::replace(wide.begin(), wide.begin() + count, *conversion.gap,
                 static_cast<std::int64_t>(*conversion.fill));
  }
  const std::size_t stored = narrow_integers(conversion, target, wide.data(), count);
  if (stored == count) return std::nullopt;
  return Misfit{stored, conversion.from == DType::kUInt64
                            ? std::to_string(static_cast<std::uint64_t>(wide[stored]))
                            : std::to_string(wide[stored])};
}

// Adding -0 keeps the sign of a zero, as leaving out the addition would.
void scale_reals(double* values, std::size_t count, double scale, double offset) {
  vectorised([=, offset = offset == 0 ? -0.0 : offset] {
    for (std::size_t i = 0; i < count; ++i) values[i] = values[i] * scale + offset;
  });
}

void turn_gaps_to_nan(const Conversion& conversion, double* values, const std::byte* source,
                      std::size_t count) {
  visit_bits(conversion.from, [&]<typename Bits>(Bits) {
    vectorised([=, gap = static_cast<Bits>(*conversion.gap)] {
      for (std::size_t i = 0; i < count; ++i)
        values[i] = load<Bits>(source, i) == gap ? NAN : values[i];
    });
  });
}

template <typename Bits>
std::size_t find_first(const std::byte* values, std::size_t count, auto is_missing) {
  const auto is_nan = [=](std::size_t i) { return is_missing(load<Bits>(values, i)); };
  const bool has_any = vectorised([=] {
    Bits found = 0;
    for (std::size_t i = 0; i < count; ++i) found |= is_nan(i) ? 1 : 0;
    return found != 0;
  });
  std::size_t index = has_any ? 0 : count;
  while (index < count && !is_nan(index)) ++index;
  return index;
}

template <typename Bits>
std::size_t find_beyond(const std::byte* values, std::size_t count, Bits infinity) {
  return find_first<Bits>(values, count, [=](Bits bits) {
    return static_cast<Bits>(bits << 1) > static_cast<Bits>(infinity << 1);
  });
}

template <typename Value, typename Swap>
void swap_values(std::byte* target, const std::byte* source, std::size_t count, Swap swap) {
  vectorised([=] {
    for (std::size_t i = 0; i < count; ++i) store<Value>(target, i, swap(load<Value>(source, i)));
  });
}

}  // namespace

Converter::Converter(const Conversion& conversion) : conversion_(conversion) {
  const std::size_t channels = conversion.mean.size();
  if (channels == 0) return;
  const std::uint64_t stride = channels == 1 ? kBlockValues : conversion.channel_stride;
  if (stride >= kLeastChannelTable) run_ = stride;
  std::uint64_t entries = channels * stride / run_;
  // A short table is repeated to whole vectors.
  if (run_ == 1 && entries < kLeastChannelTable)
    entries *= round_up(divide_up(kLeastChannelTable, entries), 8);
  means_.resize(entries);
  inverse_deviations_.resize(entries);
  for (std::size_t entry = 0; entry < entries; ++entry) {
    const std::size_t channel = entry * run_ / stride % channels;
    const double deviation = conversion.deviation[channel];
    means_[entry] = conversion.mean[channel];
    inverse_deviations_[entry] = deviation > 0 ? 1 / deviation : 1;
  }
}

std::optional<Misfit> Converter::convert(std::byte* target, const std::byte* source,
                                         std::size_t count, std::size_t skipped) const {
  const std::size_t from_bytes = dtype_size(conversion_.from);
  const std::size_t to_bytes = dtype_size(conversion_.to);
  if (conversion_.is_copy()) {
    std::memcpy(target, source, count * from_bytes);
    return std::nullopt;
  }
  const double fill = conversion_.fill.value_or(0);
  const bool stays_whole = !conversion_.has_arithmetic() && fill == std::floor(fill) &&
                           std::abs(fill) < 0x1p63 &&
                           (fill >= 0 || conversion_.from != DType::kUInt64) &&
                           dtype_kind(conversion_.from) != NumberKind::kFloat &&
                           dtype_kind(conversion_.to) != NumberKind::kFloat;
  for (std::size_t first = 0; first < count; first += kBlockValues) {
    std::byte* to = target + first * to_bytes;
    const std::byte* from = source + first * from_bytes;
    const std::size_t values = std::min(kBlockValues, count - first);
    auto misfit = stays_whole ? convert_integer_block(conversion_, to, from, values)
                              : convert_reals(to, from, values, skipped + first);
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
  if (conversion_.gap) turn_gaps_to_nan(conversion_, values, source, count);
  if (conversion_.rounding == Rounding::kNever && dtype_size(conversion_.from) == 8) {
    const double* beyond = std::find_if(values, values + count,
                                        [](double value) { return std::abs(value) >= 0x1p53; });
    if (beyond != values + count)
      return Misfit{static_cast<std::size_t>(beyond - values), fmt::format("about {}", *beyond)};
  }
  if (conversion_.fill) {
    vectorised([=, fill = *conversion_.fill] {
      for (std::size_t i = 0; i < count; ++i) values[i] = std::isnan(values[i]) ? fill : values[i];
    });
  }
  if (conversion_.scales) scale_reals(values, count, conversion_.scale, conversion_.offset);
  if (!means_.empty()) normalize(values, count, first);
  if (conversion_.rounding == Rounding::kAlways &&
      dtype_kind(conversion_.to) != NumberKind::kFloat) {
    vectorised([=] {
      for (std::size_t i = 0; i < count; ++i) values[i] = std::nearbyint(values[i]);
    });
  }
  const std::size_t stored = narrow_reals(conversion_.to, target, values, count);
  if (stored == count) return std::nullopt;
  return Misfit{stored, fmt::format("{}", values[stored])};
}

void Converter::normalize(double* values, std::size_t count, std::size_t first) const {
  vectorised([=, means = means_.data(), inverses = inverse_deviations_.data(),
              entries = means_.size(), run = run_] {
    std::size_t entry = first / run % entries;
    for (std::size_t done = 0, length = 0; done < count; done += length) {
      double* __restrict part = values + done;
      if (run == 1) {
        length = std::min(count - done, entries - entry);
        for (std::size_t i = 0; i < length; ++i)
          part[i] = (part[i] - means[entry + i]) * inverses[entry + i];
        entry = 0;
      } else {
        length = std::min(count - done, run - (first + done) % run);
        for (std::size_t i = 0; i < length; ++i)
          part[i] = (part[i] - means[entry]) * inverses[entry];
        entry = (entry + 1) % entries;
      }
    }
  });
}

void promote_values(DType from, DType to, std::byte* target, const std::byte* source,
                    std::size_t count) {
  require(!Converter({from, to}).convert(target, source, count),
          "a field's type holds the values of all its files");
}

void scale_values(DType from, DType to, double scale, double offset, std::byte* target,
                  const std::byte* source, std::size_t count) {
  alignas(64) std::array<double, kBlockValues> wide;
  for (std::size_t first = 0; first < count; first += kBlockValues) {
    const std::size_t block = std::min(kBlockValues, count - first);
    widen(from, wide.data(), source + first * dtype_size(from), block);
    scale_reals(wide.data(), block, scale, offset);
    const auto any = [](double) { return true; };
    std::byte* place = target + first * dtype_size(to);
    to == DType::kFloat32 ? narrow<float>(place, wide.data(), block, any)
                          : narrow<double>(place, wide.data(), block, any);
  }
}

std::size_t find_missing(DType dtype, std::optional<std::int64_t> gap, const std::byte* values,
                         std::size_t count) {
  if (gap) {
    return visit_bits(dtype, [&]<typename Bits>(Bits) {
      return find_first<Bits>(
          values, count, [wanted = static_cast<Bits>(*gap)](Bits bits) { return bits == wanted; });
    });
  }
  if (dtype == DType::kFloat16) return find_beyond<std::uint16_t>(values, count, 0x7c00);
  if (dtype == DType::kFloat32) return find_beyond<std::uint32_t>(values, count, 0x7f80'0000);
  if (dtype == DType::kFloat64)
    return find_beyond<std::uint64_t>(values, count, 0x7ff0'0000'0000'0000);
  return count;
}

void find_nonzero(DType dtype, std::optional<std::int64_t> gap, const std::byte* values,
                  std::size_t count, std::byte* flags) {
  visit_dtype(dtype, [&]<typename Value>(Value) {
    vectorised([=, none = static_cast<Value>(gap.value_or(0))] {
      for (std::size_t i = 0; i < count; ++i) {
        const auto value = load<Value>(values, i);
        flags[i] = static_cast<std::byte>((value < Value{0} || value > Value{0}) && value != none);
      }
    });
  });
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
