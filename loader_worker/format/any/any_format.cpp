#include "loader_worker/format/any/any_format.hpp"

#include "loader_worker/format/npy/file.hpp"
#include "loader_worker/format/npy/header.hpp"

namespace stoker {

std::unique_ptr<File> AnyFormat::open(const std::string& path, const std::string& wanted) {
  DataFile file = open_file_(path);
  if (file.read_up_to(0, kNpyMagic.size()) == kNpyMagic) return open_npy(std::move(file));
  return hdf5_.open(std::move(file), wanted);
}

}  // namespace stoker
