#include "loader_worker/values/elements.hpp"

#include <algorithm>
#include <array>

#include "loader_worker/values/convert.hpp"
#include "loader_worker/values/strided_copy.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {

std::span<const std::byte> ElementDecoder::decode(const ElementRecipe& recipe, DType wanted,
                                                  std::span<const std::byte> elements) {
  if (recipe.runs.size() == 1) return decode_run(recipe, recipe.runs.front(), wanted, elements);
  const ElementFormat& format = recipe.format;
  const std::uint64_t count = elements.size() / format.bytes;
  const std::uint64_t item = dtype_size(wanted);
  const std::span<std::byte> stacked = stacked_.reserve(count * format.values * item);
  for (const ValueRun& run : recipe.runs) {
    std::array axes{CopyAxis{count, run.count * item, format.values * item},
                    CopyAxis{run.count, item, run.value_stride * item}};
    strided_copy(stacked.data() + run.first_value * item,
                 decode_run(recipe, run, wanted, elements).data(), axes, item);
  }
  return stacked;
}

std::span<const std::byte> ElementDecoder::decode_run(const ElementRecipe& recipe,
                                                      const ValueRun& run, DType wanted,
                                                      std::span<const std::byte> elements) {
  const ElementFormat& format = recipe.format;
  std::span<const std::byte> values = run.text == Text::kNone
                                          ? numbers_of(run, format.bytes, elements)
                                          : hashes_of(run, format.bytes, elements);
  DType dtype = run.dtype;
  if (!recipe.codes.empty()) {
    values = look_up(recipe.codes, dtype, values);
    dtype = wanted == DType::kUInt64 ? wanted : DType::kInt64;
  }
  if (!format.packing.is_used && dtype == wanted) return values;

  const std::uint64_t count = values.size() / dtype_size(dtype);
  const std::span<std::byte> converted = converted_.reserve(count * dtype_size(wanted));
  if (format.packing.is_used) {
    unpack_values(format.packing, recipe.gaps, dtype, wanted, converted.data(), values.data(),
                  count);
  } else {
    promote_values(dtype, wanted, converted.data(), values.data(), count);
  }
  return converted;
}

std::span<const std::byte> ElementDecoder::numbers_of(const ValueRun& run,
                                                      std::uint64_t element_bytes,
                                                      std::span<const std::byte> elements) {
  const std::uint64_t item = dtype_size(run.dtype);
  const std::uint64_t run_bytes = run.count * item;
  const bool is_scattered = run_bytes != element_bytes;
  if (!is_scattered && !run.is_swapped) return elements;

  const std::uint64_t count = elements.size() / element_bytes;
  const std::span<std::byte> stored = stored_.reserve(count * run_bytes);
  if (is_scattered) {
    std::array axes{CopyAxis{count, element_bytes, run_bytes}};
    strided_copy(stored.data(), elements.data() + run.offset, axes, run_bytes);
  }
  if (run.is_swapped) {
    swap_bytes(stored.data(), is_scattered ? stored.data() : elements.data(), count * run.count,
               item);
  }
  return stored;
}

std::span<const std::byte> ElementDecoder::hashes_of(const ValueRun& run,
                                                     std::uint64_t element_bytes,
                                                     std::span<const std::byte> elements) {
  const std::uint64_t count = elements.size() / element_bytes * run.count;
  const std::span<std::byte> hashes = stored_.reserve(count * sizeof(std::uint64_t));
  for (std::uint64_t index = 0; index < count; ++index)
    store(hashes.data(), index, hash_text(run.text_at(index, element_bytes, elements, text_)));
  return hashes;
}

std::span<const std::byte> ElementDecoder::look_up(std::span<const Code> codes, DType dtype,
                                                   std::span<const std::byte> values) {
  const std::uint64_t count = values.size() / dtype_size(dtype);
  const std::span<std::byte> found = looked_up_.reserve(count * sizeof(std::int64_t));
  promote_values(dtype == DType::kUInt64 ? DType::kInt64 : dtype, DType::kInt64, found.data(),
                 values.data(), count);
  for (std::uint64_t index = 0; index < count; ++index) {
    const auto stored = load<std::int64_t>(found.data(), index);
    const auto code = std::ranges::lower_bound(codes, stored, {}, &Code::stored);
    if (code == codes.end() || code->stored != stored) throw UnknownCode(std::to_string(stored));
    store(found.data(), index, code->value);
  }
  return found;
}

}  // namespace stoker
