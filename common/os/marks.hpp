// Numbers that processes set on an open file or folder for others to see. Each is a shared lock on
// one byte, so it excludes nobody, and the kernel removes it when its descriptor is closed.
#pragma once

#include <cstdint>
#include <vector>

namespace stoker {

// It must be below 2^63 - 1. Neighbouring marks of one descriptor count as one.
bool set_mark(int descriptor, std::uint64_t mark);
// Those from `first` up to `end` that were set through another opening of the file.
std::vector<std::uint64_t> marks_of_others(int descriptor, std::uint64_t first, std::uint64_t end);

}  // namespace stoker
