#include "client/link/daemon_connection.hpp"

#include <fmt/format.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <csignal>
#include <nlohmann/json.hpp>
#include <thread>

#include "common/os/process.hpp"
#include "common/protocol/rpc.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr Seconds kLongestSilence = 10s;
// Long enough for a job that was suspended as a whole to be continued, process by process.
constexpr Seconds kLongestStop = 1s;

[[noreturn]] void throw_gone() {
  throw DaemonLost("the daemon has gone. See its log for the cause, and start it again.");
}

Json result_in(std::string_view line) {
  Json answer = parse_json_text(line, "the daemon's answer");
  if (!answer.contains("error")) return answer["result"];
  throw_error(error_kind_of(answer["error"].value("code", 0)),
              answer["error"].value("message", ""));
}

}  // namespace

std::shared_ptr<DaemonConnection> DaemonConnection::to_socket(const std::filesystem::path& socket) {
  Descriptor connection = connect_socket(socket);
  if (!connection) return nullptr;
  const Peer peer = socket_peer(connection.get());
  // Another user's daemon would read the files with other rights than ours.
  if (peer.user != geteuid()) {
    throw Error(fmt::format("{} belongs to another user's daemon. Start one of your own.",
                            socket.string()));
  }
  return std::make_shared<DaemonConnection>(std::move(connection), peer.pid, false);
}

std::shared_ptr<DaemonConnection> DaemonConnection::to_private_daemon(
    const std::filesystem::path& program) {
  auto [our_end, daemon_end] = socket_pair();
  const int passed = daemon_end.get();
  // One that is stopped would never see that its consumer has gone.
  const pid_t daemon = spawn_process(
      program.empty() ? sibling_program("stokerd") : program, {"--private"},
      {.descriptors = {&passed, 1}, .own_process_group = true, .parent_death_signal = SIGCONT});
  return std::make_shared<DaemonConnection>(std::move(our_end), daemon, true);
}

DaemonConnection::DaemonConnection(Descriptor socket, pid_t daemon, bool is_private)
    : daemon_(daemon), has_child_(is_private) {
  socket_.exchange(std::move(socket));
}

DaemonConnection::~DaemonConnection() {
  if (getpid() != owner_) return;
  shutdown(socket_.get(), SHUT_RDWR);
  if (is_daemon_stopped() || !is_reaped_within(1.5s)) abandon();
  is_reaped_within(0.5s);
}

void DaemonConnection::abandon() {
  if (getpid() != owner_) return;
  shutdown(socket_.get(), SHUT_RDWR);
  // Its group too, which has any child that was stopped before its first instruction.
  if (has_child_ && is_unreaped_child(daemon_)) killpg(daemon_, SIGKILL);
  is_reaped_within(20ms);
}

bool DaemonConnection::is_reaped_within(Seconds patience) {
  for (const Instant start = Clock::now(); has_child_;) {
    if (waitpid(daemon_, nullptr, WNOHANG) == 0) {
      if (Clock::now() - start >= patience) return false;
      std::this_thread::sleep_for(500us);
      continue;
    }
    has_child_ = false;
    try {
      unlink(private_socket_path(daemon_).c_str());  // one that was killed leaves it
    } catch (const Error&) {
      break;  // it had nowhere to listen
    }
  }
  return true;
}

Json DaemonConnection::call(std::string_view method, const Json& params, Seconds patience,
                            std::span<const int> descriptors,
                            const std::function<void()>& while_waiting) {
  WakingTime clock;
  Seconds waited{};
  const auto give_up_in_time = [&] {
    if (while_waiting) while_waiting();
    waited += clock.advance_to(Clock::now());
    if (waited <= patience && !is_too_long(waited)) return;
    throw DaemonLost(
        fmt::format("the daemon has not answered for {:.0f} s. Restart stokerd.", waited.count()),
        ErrorKind::kStalled);
  };
  return await(method, params, give_up_in_time, descriptors);
}

Json DaemonConnection::await(std::string_view method, const Json& params,
                             const std::function<void()>& while_waiting,
                             std::span<const int> descriptors) {
  const std::uint64_t id = ++last_id_;
  std::string request =
      dump_json(
          {{"jsonrpc", "2.0"}, {"id", id}, {"method", std::string(method)}, {"params", params}}) +
      '\n';
  const auto exchange_lines = [&] {
    const std::scoped_lock lock(mutex_);
    const std::optional<std::string>& answer = answers_[id];
    flush();
    if (unsent_.empty() && !request.empty()) {
      const auto sent = send_some(socket_.get(), request, descriptors);
      if (!sent) throw_gone();
      if (*sent > 0) unsent_ = std::exchange(request, "").substr(*sent);
    }
    if (!answer) receive();
    return answer;
  };
  const std::shared_ptr<void> forget_on_leaving(nullptr, [&](void*) {
    const std::scoped_lock lock(mutex_);
    answers_.erase(id);
  });

  while (true) {
    if (const auto answer = exchange_lines()) return result_in(*answer);
    // Briefly, since another thread may read our answer.
    pollfd watched{socket_.get(), POLLIN, 0};
    poll(&watched, 1, 10);
    if (const auto answer = exchange_lines()) return result_in(*answer);
    while_waiting();
  }
}

void DaemonConnection::notify(std::string line) {
  const std::scoped_lock lock(mutex_);
  flush();
  if (unsent_.empty()) unsent_ = std::move(line);
  flush();
}

void DaemonConnection::flush() {
  if (unsent_.empty()) return;
  const auto sent = send_some(socket_.get(), unsent_);
  if (!sent) throw_gone();
  unsent_.erase(0, *sent);
}

void DaemonConnection::receive() {
  if (!receiver_.receive(socket_.get())) throw_gone();
  while (auto line = receiver_.take_line()) {
    Json answer = parse_json_text(*line, "the daemon's answer");
    const Json id = answer["id"];
    if (id.is_null() && answer.contains("error"))
      throw DaemonLost("the daemon refused: " + answer["error"].value("message", ""));
    if (!id.is_number_unsigned()) continue;
    const auto awaited = answers_.find(id.get<std::uint64_t>());
    if (awaited != answers_.end()) awaited->second = std::move(line);
  }
}

bool DaemonConnection::is_open() const {
  pollfd watched{socket_.get(), POLLRDHUP, 0};
  return poll(&watched, 1, 0) <= 0;
}

bool DaemonConnection::is_daemon_stopped() const {
  return process_state(daemon_) == 'T';
}

bool DaemonConnection::is_too_long(Seconds silence) const {
  return silence > kLongestSilence || (silence > kLongestStop && is_daemon_stopped());
}

}  // namespace stoker
