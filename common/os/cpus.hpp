#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace stoker {

// Core numbers, sorted and without repeats.
using CpuList = std::vector<int>;

// Reads text such as "2-5,8".
std::optional<CpuList> parse_cpu_list(std::string_view text);
std::string format_cpu_list(const CpuList& cpus);

// The cores on which the calling thread may run.
CpuList allowed_cpus();
// The same for another process's first thread. None if it can't be asked.
CpuList cpus_of_process(pid_t pid);

// The memory node nearest to a device such as "0000:3B:00.0", if the kernel knows one.
std::optional<int> memory_node_of(std::string pci_address);

// Throws a SpecError that names `key` and lists the allowed cores, unless all of `cpus` are.
void require_allowed_cpus(const CpuList& cpus, const CpuList& allowed, std::string_view key);

// Pins one thread; 0 is the caller. Returns false, with errno set, if the kernel refuses.
bool pin_thread(pid_t thread, const CpuList& cpus);

}  // namespace stoker
