#include "loader_worker/values/unpack.hpp"

#include <array>
#include <cmath>
#include <limits>

#include "common/os/vector_level.hpp"
#include "loader_worker/values/convert.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

template <typename Value>
Value value_of(StoredValue stored) {
  return load<Value>(reinterpret_cast<const std::byte*>(&stored), 0);
}

// Returns whether there is any.
template <typename Value>
bool mark_gaps(const Packing& packing, std::span<const StoredValue> gaps,
               std::uint8_t* __restrict marks, const std::byte* source, std::size_t count) {
  const auto mark = [=](auto is_gap) {
    return vectorised([=] {
      std::uint8_t any = 0;
      for (std::size_t i = 0; i < count; ++i) any |= marks[i] |= is_gap(load<Value>(source, i));
      return any != 0;
    });
  };
  std::memset(marks, 0, count);
  bool has_any = false;
  for (const StoredValue gap : gaps)
    has_any |= mark([bound = value_of<Value>(gap)](Value value) { return value == bound; });
  if (packing.least)
    has_any |= mark([bound = value_of<Value>(*packing.least)](Value v) { return v < bound; });
  if (packing.most)
    has_any |= mark([bound = value_of<Value>(*packing.most)](Value v) { return v > bound; });
  return has_any;
}

void write_gaps(DType dtype, std::byte* target, const std::uint8_t* marks, std::size_t count) {
  const bool is_float = dtype_kind(dtype) == NumberKind::kFloat;
  const StoredValue gap = *as_stored(is_float ? NAN : *default_fill(dtype), dtype);
  visit_bits(dtype, [=]<typename Bits>(Bits) {
    vectorised([=] {
      for (std::size_t i = 0; i < count; ++i)
        store(target, i, marks[i] != 0 ? static_cast<Bits>(gap) : load<Bits>(target, i));
    });
  });
}

}  // namespace

std::optional<StoredValue> as_stored(long double number, DType dtype) {
  return visit_dtype(dtype, [=]<typename Value>(Value) -> std::optional<StoredValue> {
    if constexpr (std::is_integral_v<Value>) {
      using Limits = std::numeric_limits<Value>;
      if (!(number >= Limits::min() && number <= Limits::max())) return std::nullopt;
    }
    const auto value = static_cast<Value>(number);
    if (static_cast<long double>(value) != number && !std::isnan(number)) return std::nullopt;
    StoredValue stored = 0;
    std::memcpy(&stored, &value, sizeof value);
    return stored;
  });
}

std::optional<long double> default_fill(DType dtype) {
  const long double values = std::ldexp(1.0L, static_cast<int>(8 * dtype_size(dtype)));
  const int margin = dtype_size(dtype) == 8 ? 2 : 1;
  if (dtype_kind(dtype) == NumberKind::kSigned) return -values / 2 + margin;
  if (dtype_kind(dtype) == NumberKind::kUnsigned) return values - margin;
  if (dtype == DType::kFloat32 || dtype == DType::kFloat64) return 0x1.ep122;
  return std::nullopt;
}

void unpack_values(const Packing& packing, std::span<const StoredValue> gaps, DType from, DType to,
                   std::byte* target, const std::byte* source, std::size_t count) {
  alignas(64) std::array<std::uint8_t, kBlockValues> marks;
  for (std::size_t first = 0; first < count; first += kBlockValues) {
    const std::size_t block = std::min(kBlockValues, count - first);
    const std::byte* stored = source + first * dtype_size(from);
    std::byte* place = target + first * dtype_size(to);
    if (packing.scales) {
      scale_values(from, to, packing.scale, packing.offset, place, stored, block);
    } else {
      promote_values(from, to, place, stored, block);
    }
    const bool has_gaps = visit_dtype(from, [&]<typename Value>(Value) {
      return mark_gaps<Value>(packing, gaps, marks.data(), stored, block);
    });
    if (has_gaps) write_gaps(to, place, marks.data(), block);
  }
}

}  // namespace stoker
