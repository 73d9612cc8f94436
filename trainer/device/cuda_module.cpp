#include "trainer/device/cuda_module.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <algorithm>
#include <filesystem>
#include <set>
#include <string_view>

#include "common/error.hpp"
#include "trainer/device/pip_libraries.hpp"

namespace stoker::trainer {
namespace {

// Never unloaded: NVIDIA's libraries keep threads and exit handlers.
void* load_library(const char* name) {
  return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

std::filesystem::path programs_folder() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path();
}

// What the system's loader lacks may have come from pip. Its error starts with the missing name,
// and a library that is loaded already answers to that.
void* load_module(const std::filesystem::path& path) {
  std::set<std::string> sought;
  while (true) {
    if (void* module = load_library(path.c_str())) return module;
    const std::string error = dlerror();
    const std::string missing = error.substr(0, error.find(':'));
    const auto loads = [](const auto& copy) { return load_library(copy.c_str()) != nullptr; };
    if (sought.insert(missing).second &&
        std::ranges::any_of(copies_from_pip(missing, programs_folder()), loads)) {
      continue;
    }
    throw Error(fmt::format(
        "the CUDA back end does not load ({}). Install cuBLAS and cuDNN, with pip or otherwise, or "
        "add their directory to LD_LIBRARY_PATH.",
        error));
  }
}

}  // namespace

bool has_cuda_driver() {
  return load_library("libcuda.so.1") != nullptr;
}

std::unique_ptr<Backend> open_cuda_backend(int device) {
  const std::filesystem::path path = (programs_folder() / STOKER_CUDA_MODULE).lexically_normal();
  if (!exists(path)) {
    throw Error(
        fmt::format("this build has no CUDA back end ({} is missing). Install the CUDA Toolkit and "
                    "cuDNN, as `pip "
                    "install 'cuda-toolkit[cccl,cublas,cudart,nvcc]' nvidia-cudnn-cu13` does, and "
                    "build Stoker again.",
                    path.string()));
  }
  void* module = load_module(path);
  const auto version =
      reinterpret_cast<decltype(&stoker_cuda_version)>(dlsym(module, "stoker_cuda_version"));
  const auto open =
      reinterpret_cast<decltype(&stoker_cuda_open)>(dlsym(module, "stoker_cuda_open"));
  if (version == nullptr || open == nullptr || std::string_view(version()) != STOKER_VERSION) {
    throw Error(fmt::format("{} belongs to another version of Stoker. Install Stoker again.",
                            path.string()));
  }
  return std::unique_ptr<Backend>(open(device));
}

}  // namespace stoker::trainer
