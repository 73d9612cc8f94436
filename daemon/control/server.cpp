#include "daemon/control/server.hpp"

#include <fmt/format.h>
#include <sys/socket.h>

#include <utility>  // Boost 1.74's Asio forgets it

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fstream>
#include <map>
#include <memory>
#include <thread>

#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "common/text.hpp"
#include "daemon/control/conversation.hpp"
#include "daemon/control/registry.hpp"
#include "daemon/host/lifetime.hpp"
#include "daemon/host/log.hpp"

namespace stoker {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Watched = asio::posix::stream_descriptor;
using Status = boost::system::error_code;

constexpr auto kTick = 50ms;
constexpr auto kRollCallInterval = 500ms;
constexpr std::size_t kMostConnections = 1024;
// Of half lines and unread answers, over all connections.
constexpr std::size_t kMostHeldBytes = 128 << 20;
// Less than the units' TimeoutStopSec.
constexpr auto kLongestShutdown = 80s;

// False where the kernel doesn't list them.
bool are_all_children_stuck() {
  std::ifstream children("/proc/thread-self/children");
  for (pid_t child = 0; children >> child;) {
    if (process_state(child) != 'D') return false;
  }
  return children.is_open();
}

// Asio only says when a socket is ready. Its own reads would drop descriptors, and its accept would
// leak sockets to workers.
class Server {
 public:
  explicit Server(ServerSettings settings)
      : manager_(settings.manager), registry_(std::move(settings.service)) {
    if (settings.listener) {
      listener_.assign(settings.listener.release());
      await_connection();
    }
    if (settings.owner) {
      owner_ = last_client_id_ + 1;
      adopt(std::move(settings.owner));
    }
    await_signal();
    start_ticking();
    notify_manager("READY=1");
    if (manager_ != nullptr && manager_->watchdog_interval()) feed_watchdog();
  }

  void run() {
    loop_.run();
    registry_.jobs().kill_trainers();
    while (!connections_.empty()) drop(connections_.begin()->first);
    // Workers that the kernel won't release are left to init.
    for (const Instant start = Clock::now();
         registry_.reap_children() && Clock::now() - start < 1s;) {
      if (Clock::now() - start > kTick && are_all_children_stuck()) break;
      std::this_thread::sleep_for(200us);
    }
  }

 private:
  struct Connection {
    Conversation conversation;
    Watched socket;
    pid_t pid;
    std::optional<std::uint64_t> birth;  // nothing for a process that /proc doesn't show
  };

  void await_connection() {
    listener_.async_wait(Watched::wait_read, [this](Status status) {
      if (status) return;
      Descriptor socket(
          accept4(listener_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
      if (!socket && errno != EAGAIN) {  // out of descriptors: trying again at once would spin
        accept_pause_.expires_after(kTick);
        accept_pause_.async_wait([this](Status) { await_connection(); });
        return;
      }
      if (socket) adopt(std::move(socket));
      await_connection();
    });
  }

  void adopt(Descriptor socket) {
    const Peer peer = socket_peer(socket.get());
    const std::uint64_t id = ++last_client_id_;
    if (peer.user != geteuid()) {
      refuse_client(socket.get(), "this daemon serves another user. Start one of your own.");
      return;
    }
    if (!make_room_for_connection()) {
      refuse_client(socket.get(),
                    fmt::format("the daemon has {} connections. Close some, or start another.",
                                format_count(kMostConnections)));
      return;
    }
    connections_.emplace(
        id, Connection{Conversation({id, peer.pid}), Watched(loop_, socket.release()), peer.pid,
                       birth_of_process(peer.pid)});
    start_roll_calls();
    take_turn(id);
  }

  // A forked child may keep the socket open after the client has died. A pidfd would tell sooner,
  // but old kernels have none, and Asio may wake a wait for one on an event of a closed descriptor.
  void start_roll_calls() {
    if (connections_.empty() || std::exchange(is_calling_roll_, true)) return;
    roll_call_.expires_after(kRollCallInterval);
    roll_call_.async_wait([this](Status) {
      is_calling_roll_ = false;
      std::vector<std::uint64_t> dead;
      for (const auto& [id, connection] : connections_) {
        if (connection.birth && has_process_ended(connection.pid, *connection.birth))
          dead.push_back(id);
      }
      for (const std::uint64_t id : dead) drop(id);
      start_roll_calls();
    });
  }

  // Connections that have never said a line must not keep others out.
  bool make_room_for_connection() {
    if (connections_.size() < kMostConnections) return true;
    const auto silent = std::ranges::find_if(connections_, [&](const auto& item) {
      return !item.second.conversation.has_spoken() && item.first != owner_;
    });
    if (silent == connections_.end()) return false;
    refuse_client(silent->second.socket.native_handle(),
                  "no request came, and the daemon needs the room. Connect again.");
    drop(silent->first);
    return true;
  }

  void take_turn(std::uint64_t id) {
    const auto found = connections_.find(id);
    if (found == connections_.end()) return;
    auto& [conversation, socket, pid, birth] = found->second;
    held_bytes_ -= conversation.held_bytes();
    const Conversation::Next next = conversation.take_turn(socket.native_handle(), registry_);
    held_bytes_ += conversation.held_bytes();
    start_ticking();

    using enum Conversation::Next;
    if (next == kEnd) return drop(id);
    if (next == kTurnAgain) {
      asio::post(loop_, [this, id] { take_turn(id); });
    } else if (next == kTurnAfterTick) {
      after_tick_.push_back(id);
    } else {
      socket.async_wait(next == kRead ? Watched::wait_read : Watched::wait_write,
                        [this, id](Status status) { status ? drop(id) : take_turn(id); });
    }
    if (held_bytes_ > kMostHeldBytes) drop_greatest_holder();
  }

  void drop_greatest_holder() {
    const auto greatest = std::ranges::max_element(
        connections_, {}, [](const auto& item) { return item.second.conversation.held_bytes(); });
    refuse_client(greatest->second.socket.native_handle(),
                  "too many long lines are under way. Send one at a time.");
    drop(greatest->first);
  }

  void drop(std::uint64_t id) {
    const auto found = connections_.find(id);
    if (found == connections_.end()) return;
    held_bytes_ -= found->second.conversation.held_bytes();
    registry_.drop_client({id});
    connections_.erase(found);
    if (id == owner_) loop_.stop();
  }

  void await_signal() {
    signals_.async_wait([this](Status status, int signal) {
      if (status) return;
      if (signal == SIGCHLD) {
        registry_.reap_children();
      } else {
        shut_down();
      }
      if (is_shutting_down_ && !registry_.jobs().needs_ticks()) loop_.stop();
      await_signal();
    });
  }

  // Streams are served meanwhile, since a trainer may need a batch to finish its step.
  void shut_down() {
    if (std::exchange(is_shutting_down_, true)) return loop_.stop();
    notify_manager("STOPPING=1");
    registry_.jobs().shut_down();
    if (registry_.jobs().needs_ticks()) log_info("stopping, once the jobs have checkpoints");
    shutdown_limit_.expires_after(kLongestShutdown);
    shutdown_limit_.async_wait([this](Status) { loop_.stop(); });
  }

  void notify_manager(std::string_view state) const {
    if (manager_ != nullptr) manager_->notify(state);
  }

  // From the loop itself, so that a loop that is stuck gets the daemon restarted.
  void feed_watchdog() {
    notify_manager("WATCHDOG=1");
    watchdog_.expires_after(std::chrono::ceil<Clock::duration>(*manager_->watchdog_interval()));
    watchdog_.async_wait([this](Status) { feed_watchdog(); });
  }

  void start_ticking() {
    if (is_ticking_ || !registry_.needs_ticks()) return;
    is_ticking_ = true;
    ticker_.expires_after(kTick);
    ticker_.async_wait([this](Status) {
      is_ticking_ = false;
      registry_.on_tick();
      for (const std::uint64_t id : std::exchange(after_tick_, {})) take_turn(id);
      if (is_shutting_down_ && !registry_.jobs().needs_ticks()) loop_.stop();
      start_ticking();
    });
  }

  asio::io_context loop_{1};
  asio::signal_set signals_{loop_, SIGCHLD, SIGTERM, SIGINT};
  asio::steady_timer ticker_{loop_};
  asio::steady_timer roll_call_{loop_};
  asio::steady_timer accept_pause_{loop_};
  asio::steady_timer watchdog_{loop_};
  asio::steady_timer shutdown_limit_{loop_};
  Watched listener_{loop_};
  const ServiceManager* manager_;
  Registry registry_;
  std::map<std::uint64_t, Connection> connections_;
  std::vector<std::uint64_t> after_tick_;  // the clients whose answers aren't ready
  std::uint64_t last_client_id_ = 0;
  std::uint64_t owner_ = 0;
  std::size_t held_bytes_ = 0;
  bool is_ticking_ = false;
  bool is_calling_roll_ = false;
  bool is_shutting_down_ = false;
};

}  // namespace

void serve(ServerSettings settings) {
  Server(std::move(settings)).run();
}

}  // namespace stoker
