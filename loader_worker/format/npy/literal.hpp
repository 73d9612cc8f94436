#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// As much of Python's literals as a .npy header has.
struct Literal {
  enum class Kind : std::uint8_t { kText, kNumber, kBoolean, kTuple, kList, kDict };

  Kind kind = Kind::kText;
  std::string text;  // UTF-8
  std::uint64_t number = 0;
  std::vector<Literal> items;  // of a dict, each key and then its value
};

// Throws Unreadable.
Literal parse_literal(std::string_view source, bool is_latin1);

[[noreturn]] void refuse_header();

}  // namespace stoker
