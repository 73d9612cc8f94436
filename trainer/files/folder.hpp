// Changes to the folders of a job's results. Each failure is an Error that names the path.
#pragma once

#include <filesystem>
#include <vector>

namespace stoker::trainer {

// Sorted, and without links. None if there is no such folder.
std::vector<std::filesystem::path> plain_files_in(const std::filesystem::path& folder);

// Even as a link that leads nowhere.
bool is_present(const std::filesystem::path& path);

// It then outlasts a power cut. Both do nothing if there is nothing to do.
void make_folder(const std::filesystem::path& folder);
void remove_file(const std::filesystem::path& file);

}  // namespace stoker::trainer
