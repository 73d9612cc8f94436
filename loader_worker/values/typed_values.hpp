// Loops over numbers of any DType. No pointer needs any alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "common/spec/dtype.hpp"

namespace stoker {

// Values pass through a block of a wide type that stays in the first-level cache. That takes a loop
// for each type, where direct conversions would take one for each pair.
inline constexpr std::size_t kBlockValues = 1024;

template <typename Value>
Value load(const std::byte* values, std::size_t index) {
  Value value;
  std::memcpy(static_cast<void*>(&value), values + index * sizeof(Value), sizeof(Value));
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

// With the unsigned type of that size.
template <typename Visitor>
auto visit_bits(DType dtype, const Visitor& visitor) {
  switch (dtype_size(dtype)) {
    case 1: return visitor(std::uint8_t{});
    case 2: return visitor(std::uint16_t{});
    case 4: return visitor(std::uint32_t{});
    default: return visitor(std::uint64_t{});
  }
}

}  // namespace stoker
