#include "common/os/cpus.hpp"

#include <fmt/format.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <fstream>
#include <set>
#include <sstream>

#include "common/error.hpp"

namespace stoker {
namespace {

constexpr int kMostCpus = 8192;
using CpuMask = std::array<cpu_set_t, kMostCpus / CPU_SETSIZE>;

CpuList affinity_of(pid_t thread) {
  CpuMask mask{};
  CpuList cpus;
  if (sched_getaffinity(thread, sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < kMostCpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

}  // namespace

std::optional<CpuList> parse_cpu_list(std::string_view text) {
  std::istringstream input{std::string(text)};
  std::set<int> cpus;
  for (char separator = ','; separator != '\0';) {
    int first = 0;
    if (separator != ',' || !(input >> first)) return std::nullopt;
    int last = first;
    if (!(input >> separator)) separator = '\0';
    if (separator == '-') {
      if (!(input >> last)) return std::nullopt;
      if (!(input >> separator)) separator = '\0';
    }
    if (first < 0 || last < first || last >= kMostCpus) return std::nullopt;
    for (int cpu = first; cpu <= last; ++cpu) cpus.insert(cpu);
  }
  return CpuList(cpus.begin(), cpus.end());
}

std::string format_cpu_list(const CpuList& cpus) {
  std::string text;
  for (std::size_t first = 0, last = 0; first < cpus.size(); first = ++last) {
    while (last + 1 < cpus.size() && cpus[last + 1] == cpus[last] + 1) ++last;
    text += fmt::format("{}{}", text.empty() ? "" : ",", cpus[first]);
    if (last > first) text += fmt::format("-{}", cpus[last]);
  }
  return text;
}

CpuList allowed_cpus() {
  CpuList cpus = affinity_of(0);
  if (cpus.empty()) throw_errno("can't list the cores");
  return cpus;
}

CpuList cpus_of_process(pid_t pid) {
  return pid > 0 ? affinity_of(pid) : CpuList{};
}

std::optional<int> memory_node_of(std::string pci_address) {
  if (pci_address.empty()) return std::nullopt;
  for (char& digit : pci_address) digit = static_cast<char>(std::tolower(digit));
  int node = -1;
  const bool is_known(std::ifstream("/sys/bus/pci/devices/" + pci_address + "/numa_node") >> node);
  return is_known && node >= 0 ? std::optional(node) : std::nullopt;
}

void require_allowed_cpus(const CpuList& cpus, const CpuList& allowed, std::string_view key) {
  if (std::ranges::includes(allowed, cpus)) return;
  throw SpecError(
      fmt::format("\"{}\" asks for {}, but the cores allowed here are {}. Choose among them.", key,
                  format_cpu_list(cpus), format_cpu_list(allowed)));
}

bool pin_thread(pid_t thread, const CpuList& cpus) {
  CpuMask mask{};
  for (const int cpu : cpus) CPU_SET_S(cpu, sizeof mask, mask.data());
  return sched_setaffinity(thread, sizeof mask, mask.data()) == 0;
}

}  // namespace stoker
