// Compound types.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

struct Member {
  std::string name;
  std::uint64_t offset = 0;
  Handle type;
};

// None for any other type.
std::vector<Member> members_of(hid_t type);
// A nested one is named "outer/inner".
std::optional<Member> find_member(hid_t type, const std::string& name);
// A type by which H5Dread yields that member alone, which must exist.
Handle only_member(hid_t type, const std::string& name);

// Whether any part of an element lies elsewhere in the file. Such a type has other sizes and
// offsets in the file than libhdf5 reports.
bool has_pointers(hid_t type);

// Empty if the type's stored bytes can be used as they are. Else a type with just its numbers, in
// the machine's formats.
Handle plain_type(hid_t type);

}  // namespace stoker
