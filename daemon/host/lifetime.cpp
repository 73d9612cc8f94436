#include "daemon/host/lifetime.hpp"

#include <cerrno>
#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>
#include <string>
#include <vector>

namespace stoker {
namespace {

struct Vitals {
  std::uint64_t birth;
  bool is_dead;
};

std::optional<Vitals> vitals_of(pid_t pid) {
  // Places in /proc/PID/stat, after the name.
  constexpr std::size_t kThreads = 17;
  constexpr std::size_t kBirth = 19;
  std::string stat;
  std::getline(std::ifstream("/proc/" + std::to_string(pid) + "/stat"), stat, '\0');
  std::istringstream words(stat.substr(stat.rfind(')') + 1));
  const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
  if (fields.size() <= kBirth) return std::nullopt;
  // The first thread is a zombie too while others go on without it.
  return Vitals{std::stoull(fields[kBirth]), fields[0] == "Z" && fields[kThreads] == "1"};
}

}  // namespace

std::optional<std::uint64_t> birth_of_process(pid_t pid) {
  const auto vitals = vitals_of(pid);
  return vitals ? std::optional(vitals->birth) : std::nullopt;
}

bool has_process_ended(pid_t pid, std::uint64_t birth) {
  if (const auto vitals = vitals_of(pid)) return vitals->is_dead || vitals->birth != birth;
  return kill(pid, 0) != 0 && errno == ESRCH;
}

}  // namespace stoker
