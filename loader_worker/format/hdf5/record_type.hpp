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
// With no room between them.
Handle record_of(const std::vector<Member>& members);

// Whether any part of an element lies elsewhere in the file. Such a type has other sizes and
// offsets in the file than libhdf5 reports.
bool has_pointers(hid_t type);

}  // namespace stoker
