#include "trainer/device/cuda_module.hpp"

#include <dlfcn.h>
#include <fmt/core.h>

#include <filesystem>
#include <string_view>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// Never unloaded: NVIDIA's libraries keep threads and exit handlers.
void* load_library(const char* name) {
  return dlopen(name, RTLD_NOW | RTLD_LOCAL);
}

std::filesystem::path module_path() {
  const auto programs = std::filesystem::read_symlink("/proc/self/exe").parent_path();
  return (programs / STOKER_CUDA_MODULE).lexically_normal();
}

}  // namespace

bool has_cuda_driver() {
  return load_library("libcuda.so.1") != nullptr;
}

std::unique_ptr<Backend> open_cuda_backend(int device) {
  const std::filesystem::path path = module_path();
  if (!exists(path)) {
    throw Error(fmt::format(
        "this build has no CUDA back end ({} is missing). Install the CUDA Toolkit and cuDNN, and "
        "build Stoker again.",
        path.string()));
  }
  void* module = load_library(path.c_str());
  if (module == nullptr) {
    throw Error(fmt::format(
        "the CUDA back end does not load ({}). Install cuBLAS and cuDNN, or add their directory to "
        "LD_LIBRARY_PATH.",
        dlerror()));
  }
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
