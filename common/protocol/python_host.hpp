// Python takes seconds to import its libraries, so its workers are forked from a host that has done
// so. The daemon starts the host with a packet socket as its first descriptor. Each packet names a
// slot, and carries its crew's segments and then a pipe for stacks. Each answer is a line with the
// pid of a worker, which by then is the daemon's own child.
#pragma once

#include <csignal>
#include <map>
#include <string>
#include <vector>

namespace stoker {

// Has a worker write its Python stack into its pipe.
inline int stack_signal() {
  return SIGRTMIN + 7;
}

struct HostCommand {
  std::string program;
  std::vector<std::string> arguments;
  std::map<std::string, std::string> environment;  // all of it

  auto operator<=>(const HostCommand&) const = default;
};

void write_host_command(int segment, const HostCommand& command);
HostCommand read_host_command(int segment);

}  // namespace stoker
