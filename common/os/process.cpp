#include "common/os/process.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"

namespace stoker {
namespace {

struct SpawnSettings {
  SpawnSettings() {
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_init(&attributes);
  }
  SpawnSettings(const SpawnSettings&) = delete;
  SpawnSettings& operator=(const SpawnSettings&) = delete;
  ~SpawnSettings() {
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
  }

  posix_spawn_file_actions_t actions{};
  posix_spawnattr_t attributes{};
};

std::vector<char*> argument_vector(const std::filesystem::path& program,
                                   const std::vector<std::string>& arguments) {
  std::vector<char*> pointers{const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments) {
    pointers.push_back(const_cast<char*>(argument.c_str()));
  }
  pointers.push_back(nullptr);
  return pointers;
}

std::vector<std::string> environment_for(const SpawnOptions& options) {
  const std::map<std::string, std::string>& changes = options.environment;
  std::vector<std::string> variables;
  for (char** entry = options.inherits_environment ? environ : nullptr;
       entry != nullptr && *entry != nullptr; ++entry) {
    const std::string variable = *entry;
    if (!changes.contains(variable.substr(0, variable.find('=')))) variables.push_back(variable);
  }
  for (const auto& [name, value] : changes) variables.push_back(fmt::format("{}={}", name, value));
  return variables;
}

[[noreturn]] void throw_start_failure(const std::filesystem::path& program, int code) {
  throw Error(fmt::format("can't start {}: {}.{}", program.string(), std::strerror(code),
                          code == ENOENT ? " Install Stoker's programs in one directory." : ""));
}

std::string first_line_of(pid_t pid, std::string_view file) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/{}", pid, file)), line);
  return line;
}

std::istringstream stat_after_name(pid_t pid) {
  const std::string stat = first_line_of(pid, "stat");
  const std::size_t name_end = stat.rfind(')');
  return std::istringstream(name_end == std::string::npos ? "" : stat.substr(name_end + 1));
}

}  // namespace

std::filesystem::path sibling_program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

pid_t spawn_process(const std::filesystem::path& program, const std::vector<std::string>& arguments,
                    const SpawnOptions& options) {
  SpawnSettings settings;
  // Copies above the target numbers, so that placing one descriptor can't overwrite another.
  const int end = kFirstPassedDescriptor + static_cast<int>(options.descriptors.size());
  std::vector<Descriptor> copies;
  for (int target = kFirstPassedDescriptor; const int descriptor : options.descriptors) {
    const Descriptor& copy = copies.emplace_back(fcntl(descriptor, F_DUPFD_CLOEXEC, end));
    if (!copy) throw_start_failure(program, errno);
    posix_spawn_file_actions_adddup2(&settings.actions, copy.get(), target++);
  }
  posix_spawn_file_actions_addopen(&settings.actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&settings.actions, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
  posix_spawn_file_actions_addclosefrom_np(&settings.actions, end);

  sigset_t signals;
  sigemptyset(&signals);
  posix_spawnattr_setsigmask(&settings.attributes, &signals);
  sigfillset(&signals);
  posix_spawnattr_setsigdefault(&settings.attributes, &signals);
  posix_spawnattr_setflags(
      &settings.attributes,
      static_cast<short>(POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                         (options.own_process_group ? POSIX_SPAWN_SETPGROUP : 0)));
  const std::vector<std::string> variables = environment_for(options);
  pid_t pid = 0;
  const int code = posix_spawn(&pid, program.c_str(), &settings.actions, &settings.attributes,
                               argument_vector(program, arguments).data(),
                               argument_vector(program, variables).data() + 1);
  if (code != 0) throw_start_failure(program, code);
  return pid;
}

void replace_process(const std::filesystem::path& program,
                     const std::vector<std::string>& arguments) {
  execv(program.c_str(), argument_vector(program, arguments).data());
  throw_start_failure(program, errno);
}

bool is_unreaped_child(pid_t pid) {
  siginfo_t ignored{};
  return pid > 0 && waitid(P_PID, pid, &ignored, WEXITED | WNOHANG | WNOWAIT) == 0;
}

char process_state(pid_t pid) {
  char state = '\0';
  stat_after_name(pid) >> state;
  return state;
}

std::optional<ProcessUsage> usage_of_child(pid_t pid) {
  constexpr int kFieldsBeforeUserTime = 9;  // after the parent
  std::istringstream stat = stat_after_name(pid);
  char state = '\0';
  pid_t parent = 0;
  stat >> state >> parent;
  std::string skipped;
  for (int field = 0; field < kFieldsBeforeUserTime; ++field) stat >> skipped;
  double ticks = 0;
  std::uint64_t resident_pages = 0;
  std::uint64_t shared_pages = 0;
  std::istringstream memory(first_line_of(pid, "statm"));
  if (!(stat >> ticks) || !(memory >> skipped >> resident_pages >> shared_pages) ||
      parent != getpid()) {
    return std::nullopt;
  }
  ProcessUsage usage{.user_time = Seconds(ticks / static_cast<double>(sysconf(_SC_CLK_TCK))),
                     .private_bytes = (std::max(resident_pages, shared_pages) - shared_pages) *
                                      sysconf(_SC_PAGESIZE)};
  if (state == 'R') usage.state = ProcessUsage::State::kRunnable;
  if (state == 'T' || state == 't') usage.state = ProcessUsage::State::kStopped;
  return usage;
}

std::string process_whereabouts(pid_t pid) {
  const char state = process_state(pid);
  if (state == 'T' || state == 't') return "stopped";
  const std::string channel = first_line_of(pid, "wchan");
  if (!channel.empty() && channel != "0") return "in " + channel;
  return state == 'R' ? "running" : "waiting";
}

std::string describe_exit(int wait_status) {
  if (!WIFSIGNALED(wait_status))
    return fmt::format("exited with status {}", WEXITSTATUS(wait_status));
  return fmt::format("died of signal {} ({})", WTERMSIG(wait_status),
                     strsignal(WTERMSIG(wait_status)));
}

}  // namespace stoker
