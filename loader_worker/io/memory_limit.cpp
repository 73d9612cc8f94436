#include "loader_worker/io/memory_limit.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace stoker {

std::uint64_t memory_limit_bytes() {
  struct sysinfo machine{};
  sysinfo(&machine);
  std::uint64_t limit = std::uint64_t{machine.totalram} * machine.mem_unit;

  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_unified = line.starts_with("0::");
    if (!is_unified && line.find(":memory:") == std::string::npos) continue;
    const std::string root = is_unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    std::filesystem::path group = line.substr(std::min(line.find('/'), line.size()));
    for (;; group = group.parent_path()) {
      std::ifstream file(root + group.string() +
                         (is_unified ? "/memory.max" : "/memory.limit_in_bytes"));
      if (std::uint64_t bytes = 0; file >> bytes) limit = std::min(limit, bytes);
      if (!group.has_relative_path()) break;
    }
  }
  return limit;
}

}  // namespace stoker
