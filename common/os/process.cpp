#include "common/os/process.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

#include "common/error.hpp"
#include "common/os/descriptor.hpp"

namespace stoker {
namespace {

// All that a child needs between vfork and exec, where it may not allocate.
struct ChildPlan {
  std::vector<char*> arguments;  // the program first
  std::vector<char*> environment;
  // Above the numbers that they get, so that placing one can't overwrite another.
  Descriptor nowhere;
  std::vector<Descriptor> passed;
  bool own_process_group = false;
  int parent_death_signal = 0;
  pid_t parent = getpid();
  volatile int failure = 0;  // the child's errno
};

// Exec closes them, as by then the parent runs again: closing a file can wait for its disk.
bool close_on_exec_from(int first) {
  constexpr long kCloseRange = 436;  // old headers have neither
  constexpr unsigned kOnExec = 4;
  if (syscall(kCloseRange, first, ~0U, kOnExec) == 0) return true;
  const int listing = open("/proc/self/fd", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (listing < 0) return false;
  alignas(dirent64) std::array<char, 4096> entries{};
  for (;;) {
    const long bytes = syscall(SYS_getdents64, listing, entries.data(), entries.size());
    if (bytes <= 0) return bytes == 0;
    for (long at = 0; at < bytes;) {
      const auto* entry = reinterpret_cast<const dirent64*>(entries.data() + at);
      const std::string_view name = entry->d_name;
      int number = -1;
      std::from_chars(name.begin(), name.end(), number);
      if (number >= first) fcntl(number, F_SETFD, FD_CLOEXEC);
      at += entry->d_reclen;
    }
  }
}

// Returns only if it fails, with errno set.
void exec_as_planned(const ChildPlan& plan) {
  // First of all, since the program could be stopped before it asks for this itself.
  if (plan.parent_death_signal != 0) {
    prctl(PR_SET_PDEATHSIG, plan.parent_death_signal);
    if (getppid() != plan.parent) return;
  }
  if (plan.own_process_group && setpgid(0, 0) != 0) return;
  for (const int target : {STDIN_FILENO, STDOUT_FILENO}) {
    if (dup2(plan.nowhere.get(), target) < 0) return;
  }
  close(plan.nowhere.get());  // room for one more, even at the limit
  int target = kFirstPassedDescriptor;
  for (const Descriptor& descriptor : plan.passed) {
    if (dup2(descriptor.get(), target++) < 0) return;
  }
  if (!close_on_exec_from(target)) return;

  for (int number = 1; number < NSIG; ++number) std::signal(number, SIG_DFL);
  sigset_t none;
  sigemptyset(&none);
  pthread_sigmask(SIG_SETMASK, &none, nullptr);
  execve(plan.arguments.front(), plan.arguments.data(), plan.environment.data());
}

// posix_spawn has no signal for the parent's death, and before glibc 2.34 no way to close all
// descriptors. The child runs on our stack, so this function has nothing else on it.
[[gnu::noinline]] pid_t vfork_and_exec(ChildPlan& plan) {
  const pid_t pid = vfork();  // NOLINT(bugprone-unsafe-functions)
  if (pid != 0) return pid;
  exec_as_planned(plan);
  plan.failure = errno;
  _exit(127);
}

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
  std::vector<std::string> variables = environment_for(options);
  ChildPlan plan{.arguments = argument_vector(program, arguments),
                 .own_process_group = options.own_process_group,
                 .parent_death_signal = options.parent_death_signal};
  for (std::string& variable : variables) plan.environment.push_back(variable.data());
  plan.environment.push_back(nullptr);
  const auto copy_of = [&](int descriptor) {
    const int end = kFirstPassedDescriptor + static_cast<int>(options.descriptors.size());
    Descriptor copy(fcntl(descriptor, F_DUPFD_CLOEXEC, end));
    if (!copy) throw_start_failure(program, errno);
    return copy;
  };
  plan.nowhere = Descriptor(open("/dev/null", O_RDWR | O_CLOEXEC));
  if (!plan.nowhere) throw_errno("can't open /dev/null");
  plan.nowhere = copy_of(plan.nowhere.get());
  for (const int descriptor : options.descriptors) plan.passed.push_back(copy_of(descriptor));

  // No handler of ours may run in the child, which shares our memory.
  sigset_t all;
  sigset_t earlier;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &earlier);
  const pid_t pid = vfork_and_exec(plan);
  const int code = pid < 0 ? errno : plan.failure;
  if (pid > 0 && code != 0) waitpid(pid, nullptr, 0);
  pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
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
