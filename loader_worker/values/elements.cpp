#include "loader_worker/values/elements.hpp"

#include "common/error.hpp"
#include "loader_worker/values/strided_copy.hpp"

namespace stoker {

std::span<const std::byte> ElementDecoder::decode(const ElementFormat& format,
                                                  std::span<const ValueRun> runs, DType wanted,
                                                  std::span<const std::byte> elements) {
  if (runs.size() == 1) return decode_run(format, runs.front(), wanted, elements);
  const std::uint64_t count = elements.size() / format.bytes;
  const std::uint64_t item = dtype_size(wanted);
  const std::span<std::byte> stacked = stacked_.reserve(count * format.values * item);
  for (const ValueRun& run : runs) {
    std::array axes{CopyAxis{count, run.count * item, format.values * item},
                    CopyAxis{run.count, item, run.value_stride * item}};
    strided_copy(stacked.data() + run.first_value * item,
                 decode_run(format, run, wanted, elements).data(), axes, item);
  }
  return stacked;
}

std::span<const std::byte> ElementDecoder::decode_run(const ElementFormat& format,
                                                      const ValueRun& run, DType wanted,
                                                      std::span<const std::byte> elements) {
  const std::uint64_t item = dtype_size(run.dtype);
  const std::uint64_t run_bytes = run.count * item;
  const bool is_scattered = run_bytes != format.bytes;
  if (!is_scattered && !run.is_swapped && !format.packing.is_used && run.dtype == wanted)
    return elements;

  const std::uint64_t count = elements.size() / format.bytes;
  std::span<const std::byte> values = elements;
  if (is_scattered || run.is_swapped) {
    const std::span<std::byte> stored = stored_.reserve(count * run_bytes);
    if (is_scattered) {
      std::array axes{CopyAxis{count, format.bytes, run_bytes}};
      strided_copy(stored.data(), elements.data() + run.offset, axes, run_bytes);
    }
    if (run.is_swapped)
      swap_bytes(stored.data(), is_scattered ? stored.data() : elements.data(), count * run.count,
                 item);
    values = stored;
  }
  if (!format.packing.is_used && run.dtype == wanted) return values;

  const std::span<std::byte> converted = converted_.reserve(count * run.count * dtype_size(wanted));
  if (format.packing.is_used) {
    unpack_values(format.packing, run.dtype, wanted, converted.data(), values.data(),
                  count * run.count);
  } else {
    require(
        !Converter({run.dtype, wanted}).convert(converted.data(), values.data(), count * run.count),
        "a field's type holds the values of all its files");
  }
  return converted;
}

}  // namespace stoker
