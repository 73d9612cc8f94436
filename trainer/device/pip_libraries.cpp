#include "trainer/device/pip_libraries.hpp"

#include <algorithm>
#include <cstdlib>
#include <sstream>

namespace stoker::trainer {
namespace {

using Paths = std::vector<std::filesystem::path>;

// Only absolute ones: no library is loaded from wherever a job happens to be started.
Paths folders_named_by(const char* variable) {
  const char* value = std::getenv(variable);
  std::istringstream list(value != nullptr ? value : "");
  Paths folders;
  for (std::string folder; std::getline(list, folder, ':');) {
    if (folder.starts_with('/')) folders.emplace_back(folder);
  }
  return folders;
}

Paths entries_of(const std::filesystem::path& folder) {
  std::error_code absent;
  Paths entries(std::filesystem::directory_iterator(folder, absent), {});
  std::ranges::sort(entries);
  return entries;
}

Paths package_folders(const std::filesystem::path& programs) {
  Paths folders = folders_named_by("PYTHONPATH");
  folders.insert(folders.begin(), programs.parent_path().parent_path());  // of stoker/bin
  Paths prefixes;
  for (const auto& commands : folders_named_by("PATH")) prefixes.push_back(commands / "..");
  for (const auto& home : folders_named_by("HOME")) prefixes.push_back(home / ".local");
  for (const auto& prefix : prefixes) {
    for (const auto& python : entries_of(prefix / "lib")) {
      if (!python.filename().string().starts_with("python3")) continue;
      folders.push_back(python / "site-packages");
      folders.push_back(python / "dist-packages");
    }
  }
  return folders;
}

}  // namespace

Paths copies_from_pip(const std::string& name, const std::filesystem::path& programs) {
  Paths copies;
  if (name.find('/') != std::string::npos) return copies;
  for (const auto& packages : package_folders(programs)) {
    for (const auto& package : entries_of(packages / "nvidia")) {
      std::error_code absent;
      if (exists(package / "lib" / name, absent)) copies.push_back(package / "lib" / name);
    }
  }
  return copies;
}

}  // namespace stoker::trainer
