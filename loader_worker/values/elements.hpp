// Gets a field's values out of stored elements: numbers, strings, arrays of them, or members of
// records.
#pragma once

#include <cstdint>
#include <span>
#include <stdexcept>

#include "common/os/aligned_buffer.hpp"
#include "common/spec/dtype.hpp"
#include "loader_worker/values/strings.hpp"
#include "loader_worker/values/unpack.hpp"

namespace stoker {

// Numbers or strings that lie together in an element, and where they go among its values.
struct ValueRun {
  std::uint64_t offset = 0;  // in bytes
  std::uint64_t count = 1;
  std::uint32_t first_value = 0;
  std::uint32_t value_stride = 1;
  DType dtype = DType::kUInt8;  // uint64 for a string, which stands for its hash
  bool is_swapped = false;
  Text text = Text::kNone;
  std::uint32_t text_bytes = 0;  // of each string

  auto operator<=>(const ValueRun&) const = default;
  // String `index` of this run in all of `elements`; see text_in.
  std::string_view text_at(std::uint64_t index, std::uint64_t element_bytes,
                           std::span<const std::byte> elements, std::string& scratch) const {
    const std::uint64_t place = index / count * element_bytes + offset + index % count * text_bytes;
    return text_in(elements.subspan(place, text_bytes), text, scratch);
  }
};

// What a stored integer, or a string's hash, stands for.
struct Code {
  std::int64_t stored = 0;
  std::int64_t value = 0;

  auto operator<=>(const Code&) const = default;
};

struct ElementFormat {
  std::uint64_t bytes = 1;
  std::uint64_t values = 1;
  Packing packing;

  auto operator<=>(const ElementFormat&) const = default;
};

struct ElementRecipe {
  const ElementFormat& format;
  std::span<const ValueRun> runs;
  std::span<const StoredValue> gaps;
  std::span<const Code> codes;  // sorted; if there are any, every value must be among them
};

class UnknownCode : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

class ElementDecoder {
 public:
  // The values of whole elements, as `wanted`, which must hold them all. The result may be
  // `elements` itself, and otherwise lasts until the next call.
  std::span<const std::byte> decode(const ElementRecipe& recipe, DType wanted,
                                    std::span<const std::byte> elements);

 private:
  std::span<const std::byte> decode_run(const ElementRecipe& recipe, const ValueRun& run,
                                        DType wanted, std::span<const std::byte> elements);
  std::span<const std::byte> numbers_of(const ValueRun& run, std::uint64_t element_bytes,
                                        std::span<const std::byte> elements);
  std::span<const std::byte> hashes_of(const ValueRun& run, std::uint64_t element_bytes,
                                       std::span<const std::byte> elements);
  std::span<const std::byte> look_up(std::span<const Code> codes, DType dtype,
                                     std::span<const std::byte> values);

  AlignedBuffer stored_;
  AlignedBuffer looked_up_;
  AlignedBuffer converted_;
  AlignedBuffer stacked_;
  std::string text_;
};

}  // namespace stoker
