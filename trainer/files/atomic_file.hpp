#pragma once

#include <filesystem>
#include <string_view>

namespace stoker::trainer {

// After a crash or a power cut, the file has either its old content or all of the new.
void write_atomically(const std::filesystem::path& path, std::string_view content);

}  // namespace stoker::trainer
