#include "daemon/streams/python_host.hpp"

#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include "common/error.hpp"
#include "common/os/process.hpp"

namespace stoker {
std::shared_ptr<const PythonHost::Order> PythonHost::order(std::uint32_t slot,
                                                           std::span<const int> descriptors) {
  if (!socket_) start();
  if (send_some(socket_.get(), std::to_string(slot), descriptors).value_or(0) == 0) return nullptr;
  return unanswered_.emplace_back(std::make_shared<Order>());
}

void PythonHost::take_answers(Seconds patience) {
  const Seconds elapsed = clock_.advance_to(Clock::now());
  while (socket_) {
    if (!receiver_.receive(socket_.get()))
      return end(fmt::format("{} ended before it had started a worker. See its own message.",
                             command_.program));
    const std::optional<std::string> line = receiver_.take_line();
    if (!line || unanswered_.empty()) break;
    unanswered_.front()->worker = static_cast<pid_t>(std::strtol(line->c_str(), nullptr, 10));
    unanswered_.pop_front();
    silence_ = {};
  }
  silence_ = unanswered_.empty() ? Seconds{} : silence_ + elapsed;
  if (silence_ <= patience) return;
  end(fmt::format(
      R"({} has not imported its libraries in {:g} s. Check their disk, or raise "give_up_after".)",
      command_.program, patience.count()));
}

void PythonHost::start() {
  // The host forks twice, and the orphan comes to this process.
  if (prctl(PR_SET_CHILD_SUBREAPER, 1) != 0) throw_errno("can't adopt Python's workers");
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw_errno("can't start Python");
  Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  pid_ = spawn_process(command_.program, command_.arguments,
                       {.descriptors = {&ends[1], 1},
                        .own_process_group = true,
                        .environment = command_.environment,
                        .inherits_environment = false,
                        .parent_death_signal = SIGKILL});
  group_kill_.aim_at_group(pid_);
  socket_ = std::move(ours);
}

void PythonHost::end(const std::string& failure) {
  if (is_unreaped_child(pid_)) kill(pid_, SIGKILL);
  for (const auto& waiting : std::exchange(unanswered_, {})) waiting->failure = failure;
  pid_ = 0;
  socket_ = {};
  receiver_ = {};
  silence_ = {};
}

}  // namespace stoker
