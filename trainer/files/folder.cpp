#include "trainer/files/folder.hpp"

#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "common/error.hpp"
#include "common/os/file_io.hpp"

namespace stoker::trainer {

std::vector<std::filesystem::path> plain_files_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  std::error_code unknown;
  for (const auto& entry : std::filesystem::directory_iterator(folder, unknown)) {
    if (is_regular_file(entry.symlink_status(unknown))) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

bool is_present(const std::filesystem::path& path) {
  std::error_code unknown;
  return exists(symlink_status(path, unknown));
}

void make_folder(const std::filesystem::path& folder) {
  if (mkdir(folder.c_str(), 0777) == 0 ? sync_directory(folder.parent_path()) : errno == EEXIST)
    return;
  throw_errno(fmt::format("cannot make {}", folder.string()));
}

void remove_file(const std::filesystem::path& file) {
  if (unlink(file.c_str()) != 0 && errno != ENOENT) {
    throw_errno(fmt::format("cannot remove {}", file.string()));
  }
}

}  // namespace stoker::trainer
