#include "trainer/files/atomic_file.hpp"

#include <fmt/core.h>

#include <cstring>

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

}  // namespace stoker::trainer
