#include "client/daemon_link.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/error.hpp"
#include "common/os/clock.hpp"
#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "common/protocol/rpc.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

[[noreturn]] void throw_lost_daemon() {
  throw Error("the daemon has gone. See its log for the cause, and start again.");
}

bool reaped_within(pid_t child, Seconds patience) {
  const Instant start = Clock::now();
  while (waitpid(child, nullptr, WNOHANG) == 0) {
    if (Clock::now() - start > patience) return false;
    std::this_thread::sleep_for(500us);
  }
  return true;
}

}  // namespace

struct DaemonLink::State {
  // Sends what it can of `unsent`. False if the daemon is gone.
  bool flush() {
    if (unsent.empty()) return true;
    const auto sent = send_some(socket.get(), unsent);
    if (sent) unsent.erase(0, *sent);
    return sent.has_value();
  }

  Descriptor socket;
  pid_t private_daemon = 0;
  pid_t owner = getpid();

  std::mutex mutex;
  LineReceiver receiver;
  std::string unsent;  // the rest of a line, which must go before any other
  std::uint64_t last_id = 0;
};

DaemonLink::DaemonLink(std::unique_ptr<State> state) : state_(std::move(state)) {}

std::shared_ptr<DaemonLink> DaemonLink::connect(const std::filesystem::path& socket) {
  Descriptor connection = connect_socket(socket);
  if (!connection) return nullptr;
  // Another user's daemon would read the files with other rights than ours.
  if (socket_peer(connection.get()).user != geteuid()) {
    throw Error(fmt::format("{} belongs to another user's daemon. Start one of your own.",
                            socket.string()));
  }
  auto state = std::make_unique<State>();
  state->socket = std::move(connection);
  return std::shared_ptr<DaemonLink>(new DaemonLink(std::move(state)));
}

std::shared_ptr<DaemonLink> DaemonLink::open(std::optional<std::filesystem::path> socket,
                                             const std::filesystem::path& program) {
  const char* from_environment = std::getenv("STOKER_SOCKET");
  if (!socket && from_environment != nullptr && *from_environment != '\0')
    socket = from_environment;
  if (socket) {
    if (auto link = connect(*socket)) return link;
    throw Error(fmt::format(
        "no daemon at {0}: {1}. Start one with \"stokerd --socket {0}\", or name no socket.",
        socket->string(), std::strerror(errno)));
  }
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    throw_errno("can't create a socket");
  }
  auto state = std::make_unique<State>();
  state->socket = Descriptor(ends[0]);
  const Descriptor daemon_end(ends[1]);
  state->private_daemon =
      spawn_process(program.empty() ? sibling_program("stokerd") : program, {"--private"},
                    {.descriptors = {&ends[1], 1}, .own_process_group = true});
  return std::shared_ptr<DaemonLink>(new DaemonLink(std::move(state)));
}

DaemonLink::~DaemonLink() {
  if (getpid() != state_->owner) return;
  shutdown(state_->socket.get(), SHUT_RDWR);  // a forked child may hold the socket too
  if (state_->private_daemon == 0 || reaped_within(state_->private_daemon, 1.5s)) return;
  kill(state_->private_daemon, SIGKILL);
  reaped_within(state_->private_daemon, 0.5s);
}

Json DaemonLink::call(std::string_view method, const Json& params, Seconds patience,
                      std::span<const int> descriptors) {
  const std::scoped_lock lock(state_->mutex);
  const std::uint64_t id = ++state_->last_id;
  std::string request =
      dump_json(
          {{"jsonrpc", "2.0"}, {"id", id}, {"method", std::string(method)}, {"params", params}}) +
      '\n';
  WakingTime clock;
  for (Seconds waited{}; waited < patience; waited += clock.advance_to(Clock::now())) {
    if (!state_->flush()) throw_lost_daemon();
    if (state_->unsent.empty() && !request.empty()) {
      const auto sent = send_some(state_->socket.get(), request, descriptors);
      if (!sent) throw_lost_daemon();
      if (*sent > 0) state_->unsent = std::exchange(request, "").substr(*sent);
    }
    const bool sending = !request.empty() || !state_->unsent.empty();
    pollfd watched{state_->socket.get(), static_cast<short>(POLLIN | (sending ? POLLOUT : 0)), 0};
    poll(&watched, 1, 50);
    if (!state_->receiver.receive(state_->socket.get())) throw_lost_daemon();
    while (const auto line = state_->receiver.take_line()) {
      Json answer = parse_json_text(*line, "the daemon's answer");
      if (answer["id"] != id) continue;  // the answer to a call that was given up
      if (!answer.contains("error")) return answer["result"];
      throw_error(error_kind_of(answer["error"].value("code", 0)),
                  answer["error"].value("message", ""));
    }
  }
  throw StalledError(fmt::format("the daemon has not answered for {:g} s. Check that stokerd runs.",
                                 patience.count()));
}

void DaemonLink::report_job(const JobProgress& progress) noexcept {
  try {
    const std::unique_lock lock(state_->mutex, std::try_to_lock);
    if (!lock || !state_->flush() || !state_->unsent.empty()) return;
    state_->unsent = dump_json({{"jsonrpc", "2.0"},
                                {"method", "job.report"},
                                {"params", job_progress_json(progress)}}) +
                     '\n';
    state_->flush();
  } catch (const std::exception&) {
    return;  // out of memory: the report is dropped like any other
  }
}

bool DaemonLink::connected() const {
  pollfd watched{state_->socket.get(), POLLRDHUP, 0};
  return poll(&watched, 1, 0) <= 0;
}

}  // namespace stoker
