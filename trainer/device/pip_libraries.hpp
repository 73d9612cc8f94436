// NVIDIA's libraries as pip installs them with PyTorch or JAX, where no loader looks.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace stoker::trainer {

// Each copy of a library such as "libcudnn.so.9": first the one in the Python environment that
// holds `programs`, then those of PYTHONPATH, of the environments on PATH, and of the user's own.
std::vector<std::filesystem::path> copies_from_pip(const std::string& name,
                                                   const std::filesystem::path& programs);

}  // namespace stoker::trainer
