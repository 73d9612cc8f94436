#include "daemon/server.hpp"

#include <sys/socket.h>
#include <sys/syscall.h>

#include <utility>  // Boost 1.74's Asio forgets it

#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <fstream>
#include <map>
#include <memory>
#include <thread>

#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "daemon/methods.hpp"
#include "daemon/registry.hpp"

namespace stoker {
namespace {

namespace asio = boost::asio;
using namespace std::chrono_literals;
using Watched = asio::posix::stream_descriptor;
using Status = boost::system::error_code;

constexpr auto kTick = 50ms;
constexpr std::size_t kLongestLineBytes = 16 << 20;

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
  Server(Descriptor listener, Descriptor owner) {
    if (listener) {
      listener_.assign(listener.release());
      await_connection();
    }
    if (owner) owner_ = adopt(std::move(owner));
    await_signal();
  }

  void run() {
    loop_.run();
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
    Client client;
    Watched socket;
    Watched process;  // a forked child may keep the socket open after the client has died
    LineReceiver receiver;
    std::string unsent;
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

  std::uint64_t adopt(Descriptor socket) {
    const Peer peer = socket_peer(socket.get());
    const std::uint64_t id = ++last_client_id_;
    if (peer.user != geteuid()) return id;
    Connection& connection =
        connections_
            .emplace(id,
                     Connection{{id, peer.pid}, Watched(loop_, socket.release()), Watched(loop_)})
            .first->second;
    if (const auto process = static_cast<int>(syscall(SYS_pidfd_open, peer.pid, 0)); process >= 0) {
      connection.process.assign(process);
      connection.process.async_wait(Watched::wait_read, [this, id](Status status) {
        if (!status) drop(id);
      });
    }
    await_socket(connection);
    return id;
  }

  // A client that doesn't read its answers isn't listened to, so nothing piles up.
  void await_socket(Connection& connection) {
    const auto event = connection.unsent.empty() ? Watched::wait_read : Watched::wait_write;
    connection.socket.async_wait(event, [this, id = connection.client.id](Status status) {
      const auto found = connections_.find(id);
      if (found == connections_.end()) return;
      if (status || !exchange_lines(found->second)) return drop(id);
      await_socket(found->second);
      start_ticking();
    });
  }

  bool exchange_lines(Connection& connection) {
    const int socket = connection.socket.native_handle();
    if (connection.unsent.empty()) {
      if (!connection.receiver.receive(socket)) return false;
      while (const auto line = connection.receiver.take_line()) {
        connection.unsent += answer_line(registry_, connection.client, *line, connection.receiver);
      }
      if (connection.receiver.pending_bytes() > kLongestLineBytes) return false;
    }
    if (connection.unsent.empty()) return true;
    const auto sent = send_some(socket, connection.unsent);
    if (sent) connection.unsent.erase(0, *sent);
    return sent.has_value();
  }

  void drop(std::uint64_t id) {
    registry_.drop_client({id});
    connections_.erase(id);
    if (id == owner_) loop_.stop();
  }

  void await_signal() {
    signals_.async_wait([this](Status status, int signal) {
      if (status) return;
      if (signal != SIGCHLD) return loop_.stop();
      registry_.reap_children();
      await_signal();
    });
  }

  void start_ticking() {
    if (is_ticking_ || !registry_.has_streams()) return;
    is_ticking_ = true;
    ticker_.expires_after(kTick);
    ticker_.async_wait([this](Status) {
      is_ticking_ = false;
      registry_.on_tick();
      start_ticking();
    });
  }

  asio::io_context loop_{1};
  asio::signal_set signals_{loop_, SIGCHLD, SIGTERM, SIGINT};
  asio::steady_timer ticker_{loop_};
  asio::steady_timer accept_pause_{loop_};
  Watched listener_{loop_};
  Registry registry_;
  std::map<std::uint64_t, Connection> connections_;
  std::uint64_t last_client_id_ = 0;
  std::uint64_t owner_ = 0;
  bool is_ticking_ = false;
};

}  // namespace

void serve(Descriptor listener, Descriptor owner) {
  Server(std::move(listener), std::move(owner)).run();
}

}  // namespace stoker
