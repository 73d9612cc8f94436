#include "loader_worker/format/hdf5/element_type.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "common/text.hpp"
#include "loader_worker/format/hdf5/number_type.hpp"
#include "loader_worker/format/hdf5/record_type.hpp"

namespace stoker {
namespace {

std::string encode(hid_t type) {
  std::size_t size = 0;
  H5Tencode(type, nullptr, &size);
  std::string bytes(size, '\0');
  H5Tencode(type, bytes.data(), &size);
  return bytes;
}

[[noreturn]] void refuse_type(hid_t type, const std::string& member) {
  const std::string holds =
      member.empty() ? "holds" : fmt::format("has a member \"{}\" that holds", member);
  if (H5Tget_class(type) == H5T_COMPOUND && member.empty() && !numeric_members(type).empty()) {
    throw Unreadable(
        fmt::format(R"(holds records. Name one or more of their members with "member": {}.)",
                    format_names(numeric_members(type))));
  }
  throw Unreadable(fmt::format(
      H5Tget_class(type) == H5T_VLEN
          ? fmt::runtime("{} {}, which is ragged. Pad it to one length, in an ordinary array.")
          : fmt::runtime("{} {}, not numbers. Leave it out, or store it as an array of numbers."),
      holds, type_name(type)));
}

Member require_member(hid_t type, const std::string& name) {
  if (H5Tget_class(type) != H5T_COMPOUND) {
    throw Unreadable(
        fmt::format(R"(holds {}, not records, so it has no member "{}". Remove "member".)",
                    type_name(type), name));
  }
  if (auto member = find_member(type, name)) return std::move(*member);
  const std::vector<std::string> names = numeric_members(type);
  const auto nearest = nearest_name(name, names);
  throw Unreadable(fmt::format(R"(has no member "{}". {})", name,
                               nearest ? fmt::format(R"(Did you mean "{}"?)", *nearest)
                                       : fmt::format("Choose among {}.", format_names(names))));
}

Elements whole_bytes(hid_t type) {
  if (has_pointers(type)) {
    throw Unreadable(fmt::format("holds {} whose bytes lie elsewhere in the file. Leave it out.",
                                 type_name(type)));
  }
  const std::uint64_t bytes = H5Tget_size(type);
  return {.shape = {bytes}, .format = {bytes, bytes}, .runs = {{.count = bytes}}};
}

Elements hashed_text(hid_t type, const FieldSpec& field) {
  const Handle text =
      field.members.empty() ? Handle(H5Tcopy(type)) : only_member(type, field.members.front());
  return {.dtype = DType::kUInt64,
          .is_text = true,
          .format = {sizeof(std::uint64_t)},
          .runs = {{.dtype = DType::kUInt64}},
          .memory_type = encode(text.get())};
}

Elements stacked_members(hid_t type, const FieldSpec& field) {
  Elements elements;
  const auto count = static_cast<std::uint32_t>(field.members.size());
  for (std::uint32_t index = 0; index < count; ++index) {
    const Member member = require_member(type, field.members[index]);
    const Numbers numbers = *numbers_in(member.type.get());
    if (index > 0 && numbers.shape != elements.shape) {
      throw Unreadable(fmt::format(
          R"(has a member "{}" of {} and a member "{}" of {}, which can't be stacked. Make them two fields.)",
          field.members.front(), format_shape(elements.shape), field.members[index],
          format_shape(numbers.shape)));
    }
    if (numbers.is_complex && field.stacks_members) {
      throw Unreadable(fmt::format(
          R"(has a complex member "{0}", which can't be stacked. List "{0}/r" and "{0}/i".)",
          field.members[index]));
    }
    elements.dtype = index == 0 ? numbers.dtype : promote_dtypes(elements.dtype, numbers.dtype);
    elements.shape = numbers.shape;
    elements.is_complex = numbers.is_complex;
    elements.runs.push_back({member.offset, element_count(numbers.shape), index, count,
                             numbers.dtype, numbers.is_swapped});
  }
  if (field.stacks_members) elements.shape.push_back(count);
  return elements;
}

}  // namespace

Elements choose_elements(hid_t type, const FieldSpec& field) {
  if (field.as_bytes) return whole_bytes(type);
  const bool may_be_text = field.accepts_text && field.members.size() <= 1;
  if (field.members.empty() && !numbers_in(type)) {
    if (may_be_text && H5Tget_class(type) == H5T_STRING) return hashed_text(type, field);
    refuse_type(type, "");
  }
  for (const std::string& name : field.members) {
    const Member member = require_member(type, name);
    if (may_be_text && H5Tget_class(member.type.get()) == H5T_STRING)
      return hashed_text(type, field);
    if (!numbers_in(member.type.get())) refuse_type(member.type.get(), name);
  }

  const Handle plain = plain_type(type);
  const hid_t read_as = plain ? plain.get() : type;
  Elements elements;
  if (field.members.empty()) {
    const Numbers numbers = *numbers_in(read_as);
    elements = {numbers.dtype, numbers.shape, numbers.is_complex};
    elements.runs = {{.count = element_count(numbers.shape),
                      .dtype = numbers.dtype,
                      .is_swapped = numbers.is_swapped}};
  } else {
    elements = stacked_members(read_as, field);
  }
  elements.format = {H5Tget_size(read_as), element_count(elements.shape)};
  if (plain) elements.memory_type = encode(read_as);
  return elements;
}

std::string type_name(hid_t type) {
  if (auto numbers = numbers_in(type)) {
    if (numbers->is_complex) {
      numbers->dtype = *dtype_of(NumberKind::kComplex, 2 * dtype_size(numbers->dtype));
      numbers->shape.pop_back();
    }
    const std::string name(dtype_name(numbers->dtype));
    return numbers->shape.empty() ? name
                                  : fmt::format("{}[{}]", name, fmt::join(numbers->shape, ", "));
  }
  switch (H5Tget_class(type)) {
    case H5T_STRING: return "strings";
    case H5T_VLEN: return "lists of varying length";
    case H5T_COMPOUND: return "records";
    case H5T_ARRAY: return "arrays of " + type_name(Handle(H5Tget_super(type)).get());
    case H5T_REFERENCE: return "references";
    default: return "opaque values";
  }
}

std::vector<std::string> numeric_members(hid_t type) {
  std::vector<std::string> names;
  for (const Member& member : members_of(type)) {
    if (numbers_in(member.type.get())) {
      names.push_back(member.name);
      continue;
    }
    for (const std::string& inner : numeric_members(member.type.get()))
      names.push_back(member.name + "/" + inner);
  }
  return names;
}

}  // namespace stoker
