#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// The element types of a batch, always in native byte order.
enum class DType : std::uint8_t {
  kBool,
  kInt8,
  kInt16,
  kInt32,
  kInt64,
  kUInt8,
  kUInt16,
  kUInt32,
  kUInt64,
  kFloat16,
  kFloat32,
  kFloat64,
  kComplex64,
  kComplex128,
};

enum class NumberKind : std::uint8_t { kBool, kSigned, kUnsigned, kFloat, kComplex };

std::size_t dtype_size(DType dtype);
NumberKind dtype_kind(DType dtype);
std::string_view dtype_name(DType dtype);  // NumPy's
std::vector<std::string> dtype_names();
std::optional<DType> dtype_named(std::string_view name);
std::optional<DType> dtype_of(NumberKind kind, std::size_t size);

// The type that holds the values of both, as in NumPy's promote_types. Neither is complex.
DType promote_dtypes(DType first, DType second);

using Shape = std::vector<std::uint64_t>;

// Saturates, so that an absurd shape fails a size check and does not wrap around.
std::uint64_t element_count(const Shape& shape);
std::uint64_t saturating_product(std::uint64_t first, std::uint64_t second);

}  // namespace stoker
