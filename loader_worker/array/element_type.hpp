// What one element of an array is, in any format.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "common/spec/field_spec.hpp"
#include "loader_worker/values/elements.hpp"

namespace stoker {

// Why a field can't be had from a dataset, worded to follow the dataset's name.
class Unreadable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// The name of a stored integer, or of a string's hash. An empty one stands for no class.
struct Category {
  std::int64_t code = 0;
  std::string name;

  auto operator<=>(const Category&) const = default;
  void serialize(auto& archive) { archive(code, name); }
};

inline constexpr const char* kOpaque = "opaque values";

struct ElementType {
  enum class Kind : std::uint8_t { kNumbers, kText, kRecord, kRagged, kOther };

  Kind kind = Kind::kOther;
  std::uint64_t bytes = 0;
  Shape shape;  // of the numbers or strings in one element

  DType dtype = DType::kUInt8;
  bool is_swapped = false;
  bool is_complex = false;  // the last axis is the two parts
  std::vector<Category> enumeration;
  std::string time_unit;  // such as "datetime64[ns]"; the least int64 is then no time

  Text text = Text::kNone;
  std::vector<ElementType> members;
  std::vector<ElementType> item;  // of a list of varying length
  std::string description;        // of any other kind, such as "references"

  // As a member of a record.
  std::string name;
  std::uint64_t offset = 0;

  bool operator==(const ElementType&) const = default;
};

ElementType number_type(DType dtype, Shape shape = {});
ElementType array_of(ElementType item, const Shape& shape);
// With the members "r" and "i".
ElementType complex_of(ElementType part);
// Makes a record of just these two floats a complex number, whose members they stay.
void join_complex_parts(ElementType& record, std::string_view real, std::string_view imaginary);

// A nested one is named "outer/inner". Its offset is from the start of `record`.
std::optional<ElementType> find_member(const ElementType& record, const std::string& name);

// Such as "float32", "float32[3]", "records" or "strings".
std::string type_name(const ElementType& type);

// Of records, those with numbers or, if asked, text.
std::vector<std::string> member_names(const ElementType& type, bool with_text = false);

// The values that a field takes from each element.
struct Elements {
  DType dtype = DType::kUInt8;  // holds them all
  Shape shape;
  ElementFormat format;
  std::vector<ValueRun> runs;
  ElementType type;  // of the first member, or of the whole
};

// Throws Unreadable.
Elements choose_elements(const ElementType& type, const std::vector<std::string>& members = {},
                         bool stacks_members = false);
Elements whole_bytes(const ElementType& type);

// Throws Unreadable with the nearest of `names`. `noun` is such as "member".
[[noreturn]] void refuse_unknown(const char* noun, const std::string& name,
                                 const std::vector<std::string>& names);

}  // namespace stoker
