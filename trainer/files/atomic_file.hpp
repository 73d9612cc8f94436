#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace stoker::trainer {

// After a crash or a power cut, the file has either its old content or all of the new.
// `while_writing` runs each time that a few megabytes have reached the disk.
void write_atomically(const std::filesystem::path& path, std::string_view content,
                      const std::function<void()>& while_writing = {});

std::string read_whole_file(const std::filesystem::path& path);

}  // namespace stoker::trainer
