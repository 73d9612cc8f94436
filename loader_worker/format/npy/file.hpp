#pragma once

#include <memory>

#include "loader_worker/array/format.hpp"
#include "loader_worker/store/data_file.hpp"

namespace stoker {

std::unique_ptr<File> open_npy(DataFile file);

}  // namespace stoker
