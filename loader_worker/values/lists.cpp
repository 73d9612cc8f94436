#include "loader_worker/values/lists.hpp"

#include <cmath>
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

template <typename Value, typename Place>
bool scatter(const SparseRow row, std::uint64_t width, std::byte* dense) {
  const bool is_bool = row.dtype == DType::kBool;
  for (std::uint64_t entry = 0; entry < row.entries; ++entry) {
    // A negative one comes out huge.
    const auto place = static_cast<std::uint64_t>(load<Place>(row.places, entry));
    if (place >= width) return false;
    const auto earlier = load<Value>(dense, place);
    const auto value = load<Value>(row.values, entry);
    if constexpr (std::is_integral_v<Value>) {
      const std::uint64_t sum =
          static_cast<std::uint64_t>(earlier) + static_cast<std::uint64_t>(value);
      store(dense, place, static_cast<Value>(is_bool ? sum != 0 : sum));
    } else {
      store(dense, place, static_cast<Value>(earlier + value));
    }
  }
  return true;
}

}  // namespace

bool OffsetParser::add(DType dtype, std::span<const std::byte> offsets) {
  return visit_dtype(dtype, [&]<typename Value>(Value) {
    for (std::size_t index = 0; index < offsets.size() / sizeof(Value); ++index) {
      // Exact for any offset that is in range. np.cumsum after np.zeros(1) gives floats.
      const auto real = static_cast<double>(load<Value>(offsets.data(), index));
      if (!(real >= 0 && real < 0x1p53) || real != std::floor(real)) return false;
      const auto offset = static_cast<std::uint64_t>(real);
      if (count_ == 0) first_ = last_ = offset;
      if (offset > entries_ || offset < last_ || (offset - last_) >> 32 != 0) return false;
      if (count_++ > 0) lengths.push_back(offset - last_);
      last_ = offset;
    }
    return true;
  });
}

bool make_dense(const SparseRow& row, std::uint64_t width, std::byte* dense) {
  std::memset(dense, 0, width * dtype_size(row.dtype));
  return visit_dtype(row.dtype, [&]<typename Value>(Value) {
    return row.places_dtype == DType::kInt32 ? scatter<Value, std::int32_t>(row, width, dense)
                                             : scatter<Value, std::int64_t>(row, width, dense);
  });
}

}  // namespace stoker
