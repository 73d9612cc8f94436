#include "loader_worker/values/strings.hpp"

#include <utf8proc.h>

#include <array>

#include "common/plan/permutation.hpp"
#include "loader_worker/values/typed_values.hpp"

namespace stoker {
namespace {

std::string_view without_last(std::string_view text, char padding) {
  return text.substr(0, text.find_last_not_of(padding) + 1);
}

}  // namespace

std::string_view text_in(std::span<const std::byte> stored, Text text, std::string& scratch) {
  const std::string_view bytes(reinterpret_cast<const char*>(stored.data()), stored.size());
  switch (text) {
    case Text::kPointer: {
      const char* start = nullptr;
      std::memcpy(static_cast<void*>(&start), stored.data(), sizeof start);
      return start == nullptr ? "" : start;
    }
    case Text::kUtf32:
    case Text::kSwappedUtf32:
      scratch.clear();
      for (std::size_t index = 0; index < stored.size() / sizeof(char32_t); ++index) {
        const auto unit = load<std::uint32_t>(stored.data(), index);
        append_utf8(scratch, text == Text::kUtf32 ? unit : __builtin_bswap32(unit));
      }
      return without_last(scratch, '\0');
    case Text::kNulPadded: return without_last(bytes, '\0');
    case Text::kSpacePadded: return without_last(bytes.substr(0, bytes.find('\0')), ' ');
    default: return bytes.substr(0, bytes.find('\0'));
  }
}

std::uint64_t hash_text(std::string_view text) {
  return hash_bytes(std::as_bytes(std::span(text)));
}

void append_utf8(std::string& text, char32_t code_point) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  text.append(bytes.begin(),
              bytes.begin() +
                  utf8proc_encode_char(static_cast<utf8proc_int32_t>(code_point), bytes.data()));
}

}  // namespace stoker
