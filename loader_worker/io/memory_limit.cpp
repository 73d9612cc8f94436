#include "loader_worker/io/memory_limit.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "common/os/cgroup.hpp"

namespace stoker {

std::uint64_t memory_limit_bytes() {
  struct sysinfo machine{};
  sysinfo(&machine);
  std::uint64_t limit = std::uint64_t{machine.totalram} * machine.mem_unit;

  for (const std::filesystem::path& directory : cgroup_directories("memory")) {
    for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
      if (std::uint64_t bytes = 0; std::ifstream(directory / name) >> bytes)
        limit = std::min(limit, bytes);
    }
  }
  return limit;
}

}  // namespace stoker
