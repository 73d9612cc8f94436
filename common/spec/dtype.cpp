#include "common/spec/dtype.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace stoker {
namespace {

struct Traits {
  std::string_view name;
  NumberKind kind;
  std::size_t size;
};

// In the order of DType.
constexpr std::array<Traits, 14> kTraits{{
    {"bool", NumberKind::kBool, 1},
    {"int8", NumberKind::kSigned, 1},
    {"int16", NumberKind::kSigned, 2},
    {"int32", NumberKind::kSigned, 4},
    {"int64", NumberKind::kSigned, 8},
    {"uint8", NumberKind::kUnsigned, 1},
    {"uint16", NumberKind::kUnsigned, 2},
    {"uint32", NumberKind::kUnsigned, 4},
    {"uint64", NumberKind::kUnsigned, 8},
    {"float16", NumberKind::kFloat, 2},
    {"float32", NumberKind::kFloat, 4},
    {"float64", NumberKind::kFloat, 8},
    {"complex64", NumberKind::kComplex, 8},
    {"complex128", NumberKind::kComplex, 16},
}};

template <typename Predicate>
std::optional<DType> find_dtype(Predicate matches) {
  const auto* found = std::find_if(kTraits.begin(), kTraits.end(), matches);
  if (found == kTraits.end()) return std::nullopt;
  return static_cast<DType>(found - kTraits.begin());
}

const Traits& traits(DType dtype) {
  return kTraits.at(static_cast<std::size_t>(dtype));
}

}  // namespace

std::size_t dtype_size(DType dtype) {
  return traits(dtype).size;
}

NumberKind dtype_kind(DType dtype) {
  return traits(dtype).kind;
}

std::string_view dtype_name(DType dtype) {
  return traits(dtype).name;
}

std::vector<std::string> dtype_names() {
  std::vector<std::string> names;
  names.reserve(kTraits.size());
  for (const Traits& entry : kTraits) names.emplace_back(entry.name);
  return names;
}

std::optional<DType> dtype_named(std::string_view name) {
  return find_dtype([&](const Traits& entry) { return entry.name == name; });
}

std::optional<DType> dtype_of(NumberKind kind, std::size_t size) {
  return find_dtype([&](const Traits& entry) { return entry.kind == kind && entry.size == size; });
}

DType promote_dtypes(DType first, DType second) {
  if (first == DType::kBool) return second;
  if (second == DType::kBool) return first;
  if (dtype_kind(first) == dtype_kind(second)) return std::max(first, second);
  // Floats absorb integers and signed absorbs unsigned, at twice the width of the absorbed.
  if (dtype_kind(second) == NumberKind::kFloat || dtype_kind(first) == NumberKind::kUnsigned) {
    std::swap(first, second);
  }
  const std::size_t size = std::max(dtype_size(first), 2 * dtype_size(second));
  return dtype_of(dtype_kind(first), size).value_or(DType::kFloat64);
}

std::uint64_t saturating_product(std::uint64_t first, std::uint64_t second) {
  // Far beyond any real size, with room to add thousands of such products.
  constexpr std::uint64_t kLimit = std::uint64_t{1} << 52;
  std::uint64_t product = 0;
  return __builtin_mul_overflow(first, second, &product) ? kLimit : std::min(product, kLimit);
}

std::uint64_t element_count(const Shape& shape) {
  std::uint64_t count = 1;
  for (const std::uint64_t extent : shape) count = saturating_product(count, extent);
  return count;
}

}  // namespace stoker
