#include "loader_worker/store/file_store.hpp"

#include <dirent.h>
#include <glob.h>

#include "loader_worker/store/file_fetcher.hpp"

namespace stoker {

std::optional<FileStamp> FileStore::stamp(const std::string& path) {
  pulse_.set_place(path, 0);
  pulse_.step();
  return stamp_of(path);
}

std::vector<std::string> FileStore::list(const std::string& pattern) {
  // A large directory on a network takes long, so each entry is a sign of life.
  static Pulse* listener = nullptr;
  listener = &pulse_;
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
  return {found.gl_pathv, found.gl_pathv + found.gl_pathc};
}

std::string FileStore::find(const KnownFile& file) {
  pulse_.set_place(file.path, 0);
  pulse_.beat();
  return present_path(file);
}

void FileStore::for_each_file(const KnownFiles& files, const VisitFile& visit) {
  Store::for_each_file(files, [&](const KnownFile& file) {
    pulse_.set_place(file.path, 0);
    pulse_.step();
    visit(file);
  });
}

std::unique_ptr<Fetcher> FileStore::fetcher(KnownFiles files, const Plan& plan) {
  return std::make_unique<FileFetcher>(std::move(files), plan, pulse_);
}

}  // namespace stoker
