// Whole reads and writes at an offset. Each returns 0, or an errno.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace stoker {

[[nodiscard]] int write_at(int file, std::uint64_t offset, std::span<const std::byte> bytes);

// What lies beyond the file's end reads as zeros.
[[nodiscard]] int read_at(int file, std::uint64_t offset, std::span<std::byte> bytes);

}  // namespace stoker
