#include "loader_worker/format/hdf5/record_type.hpp"

#include <algorithm>
#include <memory>

namespace stoker {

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

}  // namespace stoker
