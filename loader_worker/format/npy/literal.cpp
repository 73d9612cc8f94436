#include "loader_worker/format/npy/literal.hpp"

#include <algorithm>
#include <charconv>

#include "loader_worker/array/element_type.hpp"

namespace stoker {
namespace {

constexpr int kDeepestNesting = 64;

class LiteralParser {
 public:
  LiteralParser(std::string_view source, bool is_latin1) : rest_(source), is_latin1_(is_latin1) {}

  Literal parse_all() {
    Literal literal = parse(0);
    skip_spaces();
    if (!rest_.empty()) refuse_header();
    return literal;
  }

 private:
  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\r\n"), rest_.size()));
  }

  bool take(std::string_view word) {
    skip_spaces();
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  char next() {
    if (rest_.empty()) refuse_header();
    const char character = rest_.front();
    rest_.remove_prefix(1);
    return character;
  }

  std::uint64_t parse_number(std::size_t most_digits, int base) {
    const std::string_view digits = rest_.substr(0, most_digits);
    std::uint64_t number = 0;
    const auto [end, status] =
        std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (status != std::errc{}) refuse_header();
    rest_.remove_prefix(end - digits.data());
    return number;
  }

  Literal parse(int depth) {
    if (depth > kDeepestNesting) refuse_header();
    if (take("{")) return parse_items(Literal::Kind::kDict, "}", depth);
    if (take("[")) return parse_items(Literal::Kind::kList, "]", depth);
    if (take("(")) return parse_items(Literal::Kind::kTuple, ")", depth);
    if (take("True")) return {.kind = Literal::Kind::kBoolean, .number = 1};
    if (take("False")) return {.kind = Literal::Kind::kBoolean};
    if (take("'") || take("u'")) return parse_text('\'');
    if (take("\"")) return parse_text('"');
    const std::uint64_t number = parse_number(rest_.size(), 10);
    take("L");  // Python 2's
    return {.kind = Literal::Kind::kNumber, .number = number};
  }

  Literal parse_items(Literal::Kind kind, std::string_view closing, int depth) {
    Literal literal{kind};
    while (!take(closing)) {
      literal.items.push_back(parse(depth + 1));
      if (kind == Literal::Kind::kDict) {
        if (!take(":")) refuse_header();
        literal.items.push_back(parse(depth + 1));
      }
      if (!take(",") && !rest_.starts_with(closing)) refuse_header();
    }
    return literal;
  }

  char32_t parse_escape() {
    switch (const char letter = next()) {
      case 'n': return '\n';
      case 'r': return '\r';
      case 't': return '\t';
      case 'x': return parse_number(2, 16);
      case 'u': return parse_number(4, 16);
      case 'U': return parse_number(8, 16);
      default: return static_cast<unsigned char>(letter);
    }
  }

  Literal parse_text(char quote) {
    Literal literal;
    for (char character = next(); character != quote; character = next()) {
      if (character == '\\') {
        append_utf8(literal.text, parse_escape());
      } else if (is_latin1_) {
        append_utf8(literal.text, static_cast<unsigned char>(character));
      } else {
        literal.text += character;
      }
    }
    return literal;
  }

  std::string_view rest_;
  bool is_latin1_;
};

}  // namespace

Literal parse_literal(std::string_view source, bool is_latin1) {
  return LiteralParser(source, is_latin1).parse_all();
}

void refuse_header() {
  throw Unreadable("has a damaged NumPy header. Save it again.");
}

}  // namespace stoker
