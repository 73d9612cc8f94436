// Gets a field's values out of stored elements: numbers, arrays of them, or members of records.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "common/os/aligned_buffer.hpp"
#include "common/spec/dtype.hpp"
#include "loader_worker/values/convert.hpp"

namespace stoker {

// Numbers that lie together in an element, and where they go among the element's values.
struct ValueRun {
  std::uint64_t offset = 0;  // in bytes
  std::uint64_t count = 1;
  std::uint32_t first_value = 0;
  std::uint32_t value_stride = 1;
  DType dtype = DType::kUInt8;
  bool is_swapped = false;

  auto operator<=>(const ValueRun&) const = default;
};

struct ElementFormat {
  std::uint64_t bytes = 1;
  std::uint64_t values = 1;
  Packing packing;

  auto operator<=>(const ElementFormat&) const = default;
};

class ElementDecoder {
 public:
  // The values of whole elements, as `wanted`, which must hold them all. The result may be
  // `elements` itself, and otherwise lasts until the next call.
  std::span<const std::byte> decode(const ElementFormat& format, std::span<const ValueRun> runs,
                                    DType wanted, std::span<const std::byte> elements);

 private:
  std::span<const std::byte> decode_run(const ElementFormat& format, const ValueRun& run,
                                        DType wanted, std::span<const std::byte> elements);

  AlignedBuffer stored_;
  AlignedBuffer converted_;
  AlignedBuffer stacked_;
};

}  // namespace stoker
