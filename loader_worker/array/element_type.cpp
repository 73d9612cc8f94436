#include "loader_worker/array/element_type.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <unordered_map>

#include "common/text.hpp"

namespace stoker {
namespace {

using Kind = ElementType::Kind;

bool has_values(const ElementType& type) {
  return type.kind == Kind::kNumbers || type.kind == Kind::kText;
}

[[noreturn]] void refuse_type(const ElementType& type, const std::string& member) {
  const std::string holds =
      member.empty() ? "holds" : fmt::format("has a member \"{}\" that holds", member);
  if (member.empty() && !member_names(type, true).empty()) {
    throw Unreadable(
        fmt::format(R"(holds records. Name one or more of their members with "member": {}.)",
                    format_names(member_names(type, true))));
  }
  const char* way_out = "not numbers. Leave it out, or store it as an array of numbers.";
  if (type.kind == Kind::kRagged) {
    way_out = member.empty() ? R"(which is ragged. Set "ragged" to true, or to a shape to pad to.)"
                             : "which is ragged. Store it as a dataset of its own.";
  } else if (member.empty() && type.description == kOpaque) {
    way_out = R"(not numbers. Set "ragged" to true to get their bytes.)";
  }
  throw Unreadable(fmt::format("{} {}, {}", holds, type_name(type), way_out));
}

// Finds many members of one record in time that grows only with their number.
class MemberFinder {
 public:
  explicit MemberFinder(const ElementType& record) : record_(record) {
    for (const ElementType& member : record.members) outer_[member.name] = &member;
  }

  ElementType require(const std::string& name) const {
    if (record_.members.empty()) {
      throw Unreadable(
          fmt::format(R"(holds {}, not records, so it has no member "{}". Remove "member".)",
                      type_name(record_), name));
    }
    const auto member = outer_.contains(name) ? *outer_.at(name) : find_member(record_, name);
    if (!member) refuse_unknown("member", name, member_names(record_, true));
    if (!has_values(*member)) refuse_type(*member, name);
    return *member;
  }

 private:
  const ElementType& record_;
  std::unordered_map<std::string_view, const ElementType*> outer_;
};

ValueRun run_of(const ElementType& type) {
  const std::uint64_t count = element_count(type.shape);
  if (type.kind == Kind::kNumbers) return {type.offset, count, 0, 1, type.dtype, type.is_swapped};
  return {.offset = type.offset,
          .count = count,
          .dtype = DType::kUInt64,
          .text = type.text,
          .text_bytes = static_cast<std::uint32_t>(type.bytes / std::max<std::uint64_t>(count, 1))};
}

void require_stackable(const ElementType& member, const std::string& name, const ElementType& first,
                       const std::string& first_name) {
  if (member.shape != first.shape) {
    throw Unreadable(fmt::format(
        R"(has a member "{}" of {} and a member "{}" of {}, which can't be stacked. Make them two fields.)",
        first_name, format_shape(first.shape), name, format_shape(member.shape)));
  }
  if (member.is_complex) {
    throw Unreadable(fmt::format(
        R"(has a complex member "{0}", which can't be stacked. List "{0}/r" and "{0}/i".)", name));
  }
  if (member.kind != first.kind || member.time_unit != first.time_unit) {
    throw Unreadable(fmt::format(
        R"(has "{}" with {} and "{}" with {}, which can't be stacked. Make them two fields.)",
        first_name, type_name(first), name, type_name(member)));
  }
}

}  // namespace

ElementType number_type(DType dtype, Shape shape) {
  return {.kind = Kind::kNumbers,
          .bytes = saturating_product(dtype_size(dtype), element_count(shape)),
          .shape = std::move(shape),
          .dtype = dtype};
}

ElementType array_of(ElementType item, const Shape& shape) {
  item.bytes = saturating_product(item.bytes, element_count(shape));
  if (!has_values(item))
    return {.bytes = item.bytes, .description = "arrays of " + type_name(item)};
  item.shape.insert(item.shape.begin(), shape.begin(), shape.end());
  item.members.clear();
  return item;
}

ElementType complex_of(ElementType part) {
  part.name = "r";
  ElementType record{.kind = Kind::kRecord, .bytes = 2 * part.bytes, .members = {part, part}};
  record.members[1].name = "i";
  record.members[1].offset = part.bytes;
  join_complex_parts(record, "r", "i");
  return record;
}

void join_complex_parts(ElementType& record, std::string_view real, std::string_view imaginary) {
  if (record.members.size() != 2) return;
  ElementType part = record.members[0];
  if (part.name != real || part.offset != 0 || part.kind != Kind::kNumbers || !part.shape.empty() ||
      dtype_kind(part.dtype) != NumberKind::kFloat || part.bytes < sizeof(float)) {
    return;
  }
  part.name = imaginary;
  part.offset = part.bytes;
  if (part != record.members[1]) return;
  record.kind = Kind::kNumbers;
  record.shape = {2};
  record.dtype = part.dtype;
  record.is_swapped = part.is_swapped;
  record.is_complex = true;
}

std::optional<ElementType> find_member(const ElementType& record, const std::string& name) {
  const auto named = [&](const std::string& wanted) {
    return std::ranges::find(record.members, wanted, &ElementType::name);
  };
  if (const auto member = named(name); member != record.members.end()) return *member;
  const auto outer = named(name.substr(0, name.find('/')));
  if (outer == record.members.end()) return std::nullopt;
  std::optional<ElementType> inner = find_member(*outer, name.substr(outer->name.size() + 1));
  if (inner) inner->offset += outer->offset;
  return inner;
}

std::string type_name(const ElementType& type) {
  if (type.kind == Kind::kText) return "strings";
  if (type.kind == Kind::kRecord) return "records";
  if (type.kind == Kind::kRagged) return "lists of varying length";
  if (type.kind == Kind::kOther) return type.description;
  const DType dtype =
      type.is_complex ? *dtype_of(NumberKind::kComplex, 2 * dtype_size(type.dtype)) : type.dtype;
  const Shape shape(type.shape.begin(), type.shape.end() - (type.is_complex ? 1 : 0));
  const std::string name = type.time_unit.empty() ? std::string(dtype_name(dtype)) : type.time_unit;
  return shape.empty() ? name : fmt::format("{}[{}]", name, fmt::join(shape, ", "));
}

std::vector<std::string> member_names(const ElementType& type, bool with_text) {
  std::vector<std::string> names;
  for (const ElementType& member : type.members) {
    if (member.kind == Kind::kNumbers || (with_text && member.kind == Kind::kText)) {
      names.push_back(member.name);
      continue;
    }
    for (const std::string& inner : member_names(member, with_text))
      names.push_back(member.name + "/" + inner);
  }
  return names;
}

Elements choose_elements(const ElementType& type, const std::vector<std::string>& members,
                         bool stacks_members) {
  if (members.empty() && !has_values(type)) refuse_type(type, "");
  const MemberFinder finder(type);
  Elements elements{.type = members.empty() ? type : finder.require(members.front())};
  elements.shape = elements.type.shape;
  elements.runs = {run_of(elements.type)};
  elements.dtype = elements.runs.front().dtype;
  if (stacks_members) {
    elements.runs.clear();
    for (const std::string& name : members) {
      const ElementType member = finder.require(name);
      require_stackable(member, name, elements.type, members.front());
      ValueRun run = run_of(member);
      run.first_value = elements.runs.size();
      run.value_stride = members.size();
      elements.runs.push_back(run);
      elements.dtype = promote_dtypes(elements.dtype, run.dtype);
    }
    elements.shape.push_back(members.size());
  }
  elements.format = {type.bytes, element_count(elements.shape)};
  return elements;
}

Elements whole_bytes(const ElementType& type) {
  return {.shape = {type.bytes},
          .format = {type.bytes, type.bytes},
          .runs = {{.count = type.bytes}},
          .type = number_type(DType::kUInt8, {type.bytes})};
}

void refuse_unknown(const char* noun, const std::string& name,
                    const std::vector<std::string>& names) {
  const auto nearest = nearest_name(name, names);
  throw Unreadable(fmt::format(R"(has no {} "{}". {})", noun, name,
                               nearest ? fmt::format(R"(Did you mean "{}"?)", *nearest)
                                       : fmt::format("Choose among {}.", format_names(names))));
}

}  // namespace stoker
