#include "trainer/files/atomic_file.hpp"

#include <fmt/format.h>

#include <cstring>
#include <fstream>
#include <sstream>

#include "common/error.hpp"
#include "common/os/file_io.hpp"

namespace stoker::trainer {

void write_atomically(const std::filesystem::path& path, std::string_view content,
                      const std::function<void()>& while_writing) {
  const int code = replace_file(path, content, while_writing);
  if (code == 0) return;
  throw Error(fmt::format("cannot write {}: {}. Put that right, and continue with --resume.",
                          path.string(), std::strerror(code)));
}

std::string read_whole_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  if (!file) throw_errno(fmt::format("cannot read {}", path.string()));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

}  // namespace stoker::trainer
