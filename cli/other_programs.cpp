#include "cli/other_programs.hpp"

#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "common/text.hpp"

namespace stoker {

std::optional<std::filesystem::path> find_on_path(const std::string& name) {
  const char* path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    auto program = std::filesystem::path(folder) / name;
    if (program.is_absolute() && access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

Outcome run_to_its_end(const std::filesystem::path& program,
                       const std::vector<std::string>& arguments, Seconds patience) {
  std::signal(SIGCHLD, SIG_DFL);  // ignored, it would lose the status
  const auto [ours, theirs] = socket_pair();
  const int passed = theirs.get();
  const pid_t child = spawn_process(program, arguments, {.descriptors = {&passed, 1}});
  Outcome outcome;
  int status = 0;
  for (const Instant start = Clock::now(); waitpid(child, &status, WNOHANG) == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
    if (Clock::now() - start <= patience) continue;
    kill(child, SIGKILL);
    outcome.failure = "gave no answer within " + format_duration(patience);
    break;
  }
  if (status != 0) outcome.failure = describe_exit(status);
  LineReceiver receiver;
  receiver.receive(ours.get());
  while (auto line = receiver.take_line()) outcome.lines.push_back(std::move(*line));
  return outcome;
}

}  // namespace stoker
