#include "common/os/cgroup.hpp"

#include <sys/sysinfo.h>

#include <algorithm>
#include <cmath>
#include <fstream>

namespace stoker {

std::vector<std::filesystem::path> cgroup_directories(const std::string& controller,
                                                      const std::filesystem::path& root) {
  std::vector<std::filesystem::path> directories;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const std::size_t path_start = std::min(line.find('/'), line.size());
    std::string names = line.substr(0, path_start);  // such as "4:cpu,cpuacct:"
    std::ranges::replace(names, ',', ':');
    const bool is_unified = names == "0::";
    if (!is_unified && names.find(':' + controller + ':') == std::string::npos) continue;
    const auto mount = root / "sys/fs/cgroup" / (is_unified ? "" : controller);
    for (std::filesystem::path group = line.substr(path_start);; group = group.parent_path()) {
      directories.push_back(mount / group.relative_path());
      if (!group.has_relative_path()) break;
    }
  }
  return directories;
}

std::uint32_t cores_within_quota(const std::filesystem::path& root) {
  double cores = 1 << 20;
  for (const std::filesystem::path& directory : cgroup_directories("cpu", root)) {
    double quota = 0;
    double period = 0;
    if (!(std::ifstream(directory / "cpu.max") >> quota >> period)) {
      std::ifstream(directory / "cpu.cfs_quota_us") >> quota;
      std::ifstream(directory / "cpu.cfs_period_us") >> period;
    }
    if (quota > 0 && period > 0) cores = std::min(cores, std::ceil(quota / period));
  }
  return static_cast<std::uint32_t>(cores);
}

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
