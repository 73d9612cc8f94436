// Whole reads and writes. Each returns 0, or an errno.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string_view>

namespace stoker {

[[nodiscard]] int write_at(int file, std::uint64_t offset, std::span<const std::byte> bytes);

// What lies beyond the file's end reads as zeros.
[[nodiscard]] int read_at(int file, std::uint64_t offset, std::span<std::byte> bytes);

// After a crash or a power cut, the file has either its old content or all of the new.
// `while_writing` runs each time that a few megabytes have reached the disk.
[[nodiscard]] int replace_file(const std::filesystem::path& path, std::string_view content,
                               const std::function<void()>& while_writing = {});

// Makes changes to a directory's entries last. False, with errno set, on failure.
[[nodiscard]] bool sync_directory(const std::filesystem::path& path);

}  // namespace stoker
