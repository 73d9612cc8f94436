// Values that point elsewhere: strings and sequences of varying length, and references.
#pragma once

#include <hdf5.h>

#include <cstddef>
#include <cstdint>
#include <functional>

namespace stoker {

// Calls `visit` with the type and the place of each reference within `count` values, as H5Dread
// gives them. Returns how many bytes their strings and sequences take.
std::uint64_t visit_pointers(hid_t type, std::byte* values, std::size_t count,
                             const std::function<void(hid_t, std::byte*)>& visit);

}  // namespace stoker
