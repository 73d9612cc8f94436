#include <fmt/format.h>
#include <gnu/libc-version.h>
#include <sys/statvfs.h>
#include <sys/utsname.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>

#include "cli/commands.hpp"
#include "cli/daemons.hpp"
#include "cli/other_programs.hpp"
#include "common/arithmetic.hpp"
#include "common/os/cgroup.hpp"
#include "common/os/cpus.hpp"
#include "common/os/process.hpp"
#include "common/os/vector_level.hpp"
#include "common/protocol/findings.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// Loading cuDNN from a cold network disk takes a while.
constexpr Seconds kProbePatience{60};
constexpr std::size_t kNameColumns = 15;
constexpr std::size_t kScreenColumns = 80;

Finding system_finding() {
  utsname system{};
  uname(&system);
  return {"system", fmt::format("Linux {} on {}, glibc {}", system.release, system.machine,
                                gnu_get_libc_version())};
}

Finding core_finding() {
  constexpr std::array kLevels{"no AVX2", "AVX2", "AVX-512"};
  const CpuList cpus = allowed_cpus();
  const std::size_t usable = std::min<std::size_t>(cpus.size(), cores_within_quota());
  return {"cores",
          fmt::format("{} of {} ({}){}, with {}", cpus.size(), sysconf(_SC_NPROCESSORS_ONLN),
                      format_cpu_list(cpus),
                      usable < cpus.size() ? fmt::format(" and the time of {}", usable) : "",
                      kLevels.at(static_cast<std::size_t>(vector_level()))),
          usable > 1 ? ""
                     : "Workers will take turns with the model. Ask for more, as with Slurm's "
                       "--cpus-per-task or Docker's --cpus."};
}

Finding memory_finding() {
  const std::uint64_t bytes = memory_limit_bytes();
  return {
      "memory", format_bytes(bytes),
      bytes >= 4 * kGiB ? "" : R"(A stream may take 2 GiB. Lower its "memory", or ask for more.)"};
}

Finding shared_memory_finding() {
  struct statvfs space{};
  const bool is_usable = access("/dev/shm", W_OK) == 0 && statvfs("/dev/shm", &space) == 0;
  const std::uint64_t bytes = space.f_bavail * space.f_frsize;
  return {
      "shared memory", is_usable ? format_bytes(bytes) + " free in /dev/shm" : "no /dev/shm",
      bytes >= kGiB ? "" : "Stoker does without. For other libraries, raise Docker's --shm-size."};
}

Finding service_finding() {
  try {
    const DaemonStatus daemon = parse_daemon_status(
        connect_to_service("")->call("status", Json::object(), kCommandPatience));
    return {"service", fmt::format("version {}, process {}", daemon.version, daemon.pid),
            daemon.version == STOKER_VERSION
                ? ""
                : R"(It refuses this version's streams. Run "stoker service install" again.)"};
  } catch (const Error& error) {
    return {"service", R"(none answers; only "stoker submit" needs one)", error.what()};
  }
}

// False if the program failed.
bool add_findings_of(const char* program, std::vector<Finding>& findings) {
  std::string failure;
  try {
    const Outcome outcome =
        run_to_its_end(sibling_program(program), {std::string(kFindingsFlag)}, kProbePatience);
    for (const std::string& line : outcome.lines) findings.push_back(parse_finding(line));
    failure = outcome.failure;
  } catch (const Error& error) {
    failure = error.what();
  }
  if (failure.empty()) return true;
  findings.push_back({program, failure,
                      "Install Stoker again. If the trainer hangs or crashes, check nvidia-smi."});
  return false;
}

void print_wrapped(std::string line, const std::string& text) {
  const std::size_t indent = line.size();
  std::istringstream words(printable(text));
  for (std::string word; words >> word; line += ' ' + word) {
    if (line.size() > indent && display_width(line + word) >= kScreenColumns)
      fmt::print("{}\n", std::exchange(line, std::string(indent, ' ')));
  }
  fmt::print("{}\n", line);
}

}  // namespace

int run_doctor(bool as_json) {
  std::vector<Finding> findings{
      {"Stoker",
       fmt::format("{}, in {}", STOKER_VERSION, sibling_program("stoker").parent_path().string())},
      system_finding(),
      core_finding(),
      memory_finding(),
      shared_memory_finding()};
  const bool has_worker = add_findings_of("stoker-worker", findings);
  const bool has_trainer = add_findings_of("stoker-trainer", findings);
  findings.push_back(service_finding());

  Json report = Json::object();
  for (const auto& [name, found, advice] : findings) {
    report[name] = {{"found", found}, {"advice", advice.empty() ? Json() : Json(advice)}};
    if (as_json) continue;
    print_wrapped(fmt::format("{:{}}", name, kNameColumns), found);
    if (!advice.empty()) print_wrapped(std::string(kNameColumns, ' ') + " ->", advice);
  }
  if (as_json) fmt::print("{}\n", dump_json(report, 2));
  return has_worker && has_trainer ? 0 : 1;
}

}  // namespace stoker
