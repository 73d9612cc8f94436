#include "loader_worker/format/npy/header.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <map>

#include "loader_worker/format/npy/literal.hpp"

namespace stoker {
namespace {

using Kind = ElementType::Kind;

// Enough for records of 100,000 members.
constexpr std::uint64_t kLargestHeaderBytes = 4 * kMiB;
constexpr std::uint64_t kLargestElementBytes = 2 * kGiB;

void require_sound(bool is_sound) {
  if (!is_sound) refuse_header();
}

std::uint64_t dict_start(std::string_view start) {
  return start[kNpyMagic.size()] == 1 ? 10 : 12;
}

Shape shape_in(const Literal& tuple) {
  require_sound(tuple.kind == Literal::Kind::kTuple);
  Shape shape;
  for (const Literal& extent : tuple.items) {
    require_sound(extent.kind == Literal::Kind::kNumber);
    shape.push_back(extent.number);
  }
  if (shape.size() < kMostAxes) return shape;
  throw Unreadable(fmt::format("has more than {} axes. Reshape it.", kMostAxes - 1));
}

ElementType plain_type(char letter, std::uint64_t bytes) {
  const NumberKind kind = letter == 'b'                    ? NumberKind::kBool
                          : letter == 'u'                  ? NumberKind::kUnsigned
                          : letter == 'f' || letter == 'c' ? NumberKind::kFloat
                                                           : NumberKind::kSigned;
  const std::uint64_t parts = letter == 'c' ? 2 : 1;
  if (kind == NumberKind::kFloat && bytes > 8 * parts)
    return {.bytes = bytes, .description = "long doubles, whose format is their machine's"};
  const std::optional<DType> dtype = dtype_of(kind, bytes / parts);
  require_sound(dtype && dtype_size(*dtype) * parts == bytes);
  return number_type(*dtype);
}

// Such as "<f4" or "<M8[ns]".
ElementType parse_type_code(const std::string& code) {
  require_sound(code.size() >= 2 && std::string_view("<>|=").find(code[0]) != std::string::npos);
  const char letter = code[1];
  if (letter == 'O') throw Unreadable("holds pickled Python objects. Save numbers or strings.");
  std::uint64_t size = 0;
  const auto [end, status] = std::from_chars(code.data() + 2, code.data() + code.size(), size);
  const std::string unit(end, code.data() + code.size());
  const bool is_time = letter == 'M' || letter == 'm';
  const bool is_swapped = code[0] == '>';
  require_sound(status == std::errc{} && size <= kLargestElementBytes &&
                (is_time ? size == 8 : unit.empty()));
  if (letter == 'V') return {.bytes = size, .description = "opaque values"};
  if (letter == 'S') return {.kind = Kind::kText, .bytes = size, .text = Text::kNulPadded};
  if (letter == 'U') {
    return {.kind = Kind::kText,
            .bytes = 4 * size,
            .text = is_swapped ? Text::kSwappedUtf32 : Text::kUtf32};
  }
  require_sound(std::string_view("biufcMm").find(letter) != std::string::npos);
  ElementType type = plain_type(letter, size);
  type.is_swapped = is_swapped && type.bytes > 1;
  if (is_time) type.time_unit = (letter == 'M' ? "datetime64" : "timedelta64") + unit;
  return letter == 'c' && type.kind == Kind::kNumbers ? complex_of(type) : type;
}

ElementType parse_type(const Literal& description);

// (name, type) or (name, type, shape). A name may be (title, name).
ElementType parse_member(const Literal& entry) {
  require_sound(entry.items.size() == 2 || entry.items.size() == 3);
  ElementType member = parse_type(entry.items[1]);
  if (entry.items.size() == 3) member = array_of(std::move(member), shape_in(entry.items[2]));
  const Literal& name = entry.items[0];
  member.name = name.items.empty() ? name.text : name.items.back().text;
  return member;
}

ElementType parse_type(const Literal& description) {
  if (description.kind == Literal::Kind::kText) return parse_type_code(description.text);
  require_sound(description.kind == Literal::Kind::kList);
  ElementType record{.kind = Kind::kRecord};
  for (const Literal& entry : description.items) {
    ElementType member = parse_member(entry);
    member.offset = record.bytes;
    record.bytes += member.bytes;
    require_sound(record.bytes <= kLargestElementBytes);
    if (!member.name.empty()) record.members.push_back(std::move(member));  // else it is padding
  }
  return record;
}

}  // namespace

std::uint64_t npy_header_bytes(std::string_view start) {
  require_sound(start.size() >= kNpyPreambleBytes && start.starts_with(kNpyMagic));
  const int version = static_cast<unsigned char>(start[kNpyMagic.size()]);
  if (version < 1 || version > 3 || start[kNpyMagic.size() + 1] != 0)
    throw Unreadable(
        "is damaged, or in a newer version of NumPy's format than 3.0. Save it again.");
  std::uint32_t length = 0;
  start.copy(reinterpret_cast<char*>(&length), dict_start(start) - 8, 8);
  if (length > kLargestHeaderBytes)
    throw Unreadable("is damaged, or has a NumPy header of over 4 MiB. Save fewer members.");
  return dict_start(start) + length;
}

ArrayFacts parse_npy_header(std::string_view start) {
  const std::uint64_t end = npy_header_bytes(start);
  require_sound(end <= start.size());
  const Literal dict = parse_literal(start.substr(0, end).substr(dict_start(start)),
                                     /*is_latin1=*/start[kNpyMagic.size()] < 3);
  require_sound(dict.kind == Literal::Kind::kDict && dict.items.size() == 6);
  std::map<std::string, const Literal*> keys;
  for (std::size_t key = 0; key < dict.items.size(); key += 2)
    keys[dict.items[key].text] = &dict.items[key + 1];
  require_sound(keys.contains("descr") && keys.contains("shape") &&
                keys.contains("fortran_order") &&
                keys["fortran_order"]->kind == Literal::Kind::kBoolean);
  ArrayFacts facts{.dims = shape_in(*keys["shape"]),
                   .is_column_major = keys["fortran_order"]->number != 0,
                   .element = parse_type(*keys["descr"]),
                   .address = end};
  if (facts.is_column_major) std::ranges::reverse(facts.dims);
  return facts;
}

}  // namespace stoker
