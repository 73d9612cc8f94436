#include "loader_worker/format/hdf5/record_type.hpp"

#include <algorithm>
#include <memory>

#include "loader_worker/format/hdf5/number_type.hpp"

namespace stoker {
namespace {

Handle record_of(const std::vector<Member>& members) {
  std::size_t bytes = 0;
  for (const Member& member : members) bytes += H5Tget_size(member.type.get());
  Handle record(H5Tcreate(H5T_COMPOUND, bytes));
  for (std::size_t offset = 0; const Member& member : members) {
    H5Tinsert(record.get(), member.name.c_str(), offset, member.type.get());
    offset += H5Tget_size(member.type.get());
  }
  return record;
}

bool has_unusual_numbers(hid_t type) {
  if (const auto numbers = numbers_in(type)) return numbers->is_unusual;
  return std::ranges::any_of(members_of(type), [](const Member& member) {
    return has_unusual_numbers(member.type.get());
  });
}

// Empty if there are none.
Handle numbers_only(hid_t type) {
  if (const auto numbers = numbers_in(type))
    return numbers->is_unusual ? native_type(*numbers) : Handle(H5Tcopy(type));
  std::vector<Member> members = members_of(type);
  for (Member& member : members) member.type = numbers_only(member.type.get());
  std::erase_if(members, [](const Member& member) { return !member.type; });
  return members.empty() ? Handle() : record_of(members);
}

// The member that `name` is, else the one that it is within.
std::optional<Member> outermost_member(hid_t type, const std::string& name) {
  std::vector<Member> members = members_of(type);
  auto found = std::ranges::find(members, name, &Member::name);
  if (found == members.end())
    found = std::ranges::find(members, name.substr(0, name.find('/')), &Member::name);
  return found == members.end() ? std::nullopt : std::optional(std::move(*found));
}

}  // namespace

std::vector<Member> members_of(hid_t type) {
  std::vector<Member> members;
  const int count = H5Tget_class(type) == H5T_COMPOUND ? H5Tget_nmembers(type) : 0;
  for (int index = 0; index < count; ++index) {
    const std::unique_ptr<char, herr_t (*)(void*)> name(H5Tget_member_name(type, index),
                                                        H5free_memory);
    members.push_back({name ? name.get() : "", H5Tget_member_offset(type, index),
                       Handle(H5Tget_member_type(type, index))});
  }
  return members;
}

std::optional<Member> find_member(hid_t type, const std::string& name) {
  std::optional<Member> outer = outermost_member(type, name);
  if (!outer || outer->name == name) return outer;
  std::optional<Member> inner = find_member(outer->type.get(), name.substr(outer->name.size() + 1));
  if (inner) inner->offset += outer->offset;
  return inner;
}

Handle only_member(hid_t type, const std::string& name) {
  std::vector<Member> members;
  Member& outer = members.emplace_back(*outermost_member(type, name));
  if (outer.name != name)
    outer.type = only_member(outer.type.get(), name.substr(outer.name.size() + 1));
  return record_of(members);
}

bool has_pointers(hid_t type) {
  switch (H5Tget_class(type)) {
    case H5T_VLEN:
    case H5T_REFERENCE: return true;
    case H5T_STRING: return H5Tis_variable_str(type) > 0;
    case H5T_ARRAY: return has_pointers(Handle(H5Tget_super(type)).get());
    default:
      return std::ranges::any_of(
          members_of(type), [](const Member& member) { return has_pointers(member.type.get()); });
  }
}

Handle plain_type(hid_t type) {
  return has_pointers(type) || has_unusual_numbers(type) ? numbers_only(type) : Handle();
}

}  // namespace stoker
