#include "trainer/device/modules.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <algorithm>
#include <filesystem>
#include <set>

#include "common/error.hpp"
#include "trainer/device/pip_libraries.hpp"

namespace stoker::trainer {
namespace {

void* try_loading(const std::filesystem::path& file) {
  return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
}

std::filesystem::path programs_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

}  // namespace

// The loader's error starts with the missing name, and a library that is loaded already answers to
// that.
void* load_library(const std::string& file, std::string_view name, std::string_view way_out) {
  std::set<std::string> sought;
  while (true) {
    if (void* library = try_loading(file)) return library;
    const std::string error = dlerror();
    const std::string missing = error.substr(0, error.find(':'));
    if (sought.insert(missing).second &&
        std::ranges::any_of(copies_from_pip(missing, programs_folder()), try_loading)) {
      continue;
    }
    throw Error(fmt::format("{} does not load ({}). {}", name, error, way_out));
  }
}

void* function_of_module(const Module& module, const char* function) {
  const std::filesystem::path path =
      (programs_folder() / STOKER_MODULES / module.file).lexically_normal();
  if (!exists(path)) {
    throw Error(fmt::format("this build has no {} ({} is missing). {}", module.name, path.string(),
                            module.how_to_build));
  }
  void* library = load_library(path, fmt::format("the {}", module.name), module.how_to_load);
  const auto version =
      reinterpret_cast<decltype(&stoker_module_version)>(dlsym(library, "stoker_module_version"));
  void* found = dlsym(library, function);
  if (version == nullptr || found == nullptr || std::string_view(version()) != STOKER_VERSION) {
    throw Error(fmt::format("{} belongs to another version of Stoker. Install Stoker again.",
                            path.string()));
  }
  return found;
}

}  // namespace stoker::trainer
