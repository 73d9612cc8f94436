#include "loader_worker/survey/file_list.hpp"

#include <dirent.h>
#include <fmt/core.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <memory>

#include "loader_worker/store/data_file.hpp"

namespace stoker {
namespace {

constexpr std::string_view kWildcards = "*?[";

std::string escape_wildcards(const std::string& text) {
  std::string escaped;
  for (const char character : text) {
    if (character == '\\' || kWildcards.find(character) != std::string_view::npos) escaped += '\\';
    escaped += character;
  }
  return escaped;
}

std::vector<std::string> matches_of(const std::string& pattern, Pulse& pulse) {
  // A large directory on a network takes long, so each entry is a sign of life.
  static Pulse* listener = nullptr;
  listener = &pulse;
  glob_t found{};
  found.gl_opendir = [](const char* path) -> void* { return opendir(path); };
  found.gl_closedir = [](void* directory) { closedir(static_cast<DIR*>(directory)); };
  found.gl_readdir = [](void* directory) {
    listener->step();
    return readdir(static_cast<DIR*>(directory));
  };
  found.gl_stat = [](const char* path, struct stat* status) { return stat(path, status); };
  found.gl_lstat = [](const char* path, struct stat* status) { return lstat(path, status); };
  const std::unique_ptr<glob_t, void (*)(glob_t*)> owner(&found, globfree);
  if (glob(pattern.c_str(), GLOB_NOSORT | GLOB_ALTDIRFUNC, nullptr, &found) != 0) return {};
  std::vector<std::string> paths(found.gl_pathv, found.gl_pathv + found.gl_pathc);
  std::ranges::sort(paths);  // glob's own order depends on the locale
  return paths;
}

}  // namespace

std::vector<std::string> expand_files(const std::vector<std::string>& patterns,
                                      const std::filesystem::path& directory, Pulse& pulse) {
  std::vector<std::string> files;
  for (const std::string& pattern : patterns) {
    const std::string path = resolve_path(pattern, directory);
    pulse.set_place(path, 0);
    pulse.step();
    if (pattern.find_first_of(kWildcards) == std::string::npos || stamp_of(path)) {
      files.push_back(path);
      continue;
    }
    const auto matches = matches_of(resolve_path(pattern, escape_wildcards(directory)), pulse);
    if (matches.empty())
      throw DataError(fmt::format("{}: no file matches. Check the pattern.", path));
    files.insert(files.end(), matches.begin(), matches.end());
  }
  return files;
}

}  // namespace stoker
