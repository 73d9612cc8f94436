#include <fcntl.h>
#include <sys/resource.h>

#include <CLI/CLI.hpp>
#include <csignal>

#include "common/error.hpp"
#include "common/os/process.hpp"
#include "common/os/signals.hpp"
#include "common/os/socket.hpp"
#include "daemon/control/server.hpp"
#include "daemon/host/log.hpp"

namespace stoker {
namespace {

// Removes the socket's file when the daemon ends.
class SocketFile {
 public:
  SocketFile() = default;
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile() {
    if (!path_.empty()) unlink(path_.c_str());
  }

  Descriptor listen(const std::filesystem::path& path) {
    Descriptor listener = listen_on_socket(path);
    path_ = path;
    return listener;
  }

 private:
  std::filesystem::path path_;
};

void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

void run_private_daemon() {
  Descriptor owner(kFirstPassedDescriptor);
  if (fcntl(owner.get(), F_SETFD, FD_CLOEXEC) != 0)
    throw SpecError("--private is for Stoker's own use.");
  SocketFile file;
  Descriptor listener;
  try {
    listener = file.listen(private_socket_path(getpid()));
  } catch (const Error& error) {
    log_warning(std::string("\"stoker status\" won't see this daemon: ") + error.what());
  }
  serve({std::move(listener), std::move(owner)});
}

void run_service(std::filesystem::path socket, std::filesystem::path state_directory) {
  std::signal(SIGHUP, SIG_IGN);  // jobs outlive the terminal, even the one that started the daemon
  ServiceManager manager;
  SocketFile file;
  Descriptor listener = manager.take_listener();
  if (listener) {
    socket = bound_path(listener.get());
  } else {
    socket = absolute(socket.empty() ? service_socket_path() : socket).lexically_normal();
    listener = file.listen(socket);
  }
  log_info("listening on " + socket.string());
  state_directory =
      state_directory.empty() ? default_state_directory(socket) : absolute(state_directory);
  serve({.listener = std::move(listener),
         .service = ServiceSettings{socket, state_directory},
         .manager = &manager});
}

int run_daemon(int count, char** arguments) {
  CLI::App app("Runs submitted jobs, and supervises the workers of Stoker's streams.", "stokerd");
  std::string socket;
  std::string state_directory;
  bool is_private = false;
  app.add_option("--socket", socket, "Where to listen [$XDG_RUNTIME_DIR/stoker/stokerd.sock]")
      ->type_name("PATH");
  app.add_option("--state-dir", state_directory,
                 "Where to keep submitted jobs [under $XDG_STATE_HOME/stoker]")
      ->type_name("PATH");
  app.footer("Example:\n  stokerd --socket ~/run/stoker.sock");
  app.add_flag("--private", is_private)->group("");
  app.set_version_flag("--version", STOKER_VERSION);
  try {
    app.parse(count, arguments);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw SpecError(std::string(error.what()) + ". See stokerd --help.");
  }

  std::signal(SIGPIPE, SIG_IGN);
  ignore_signals_for_the_consumer();
  raise_descriptor_limit();
  start_log(is_private);
  if (is_private) {
    run_private_daemon();
  } else {
    run_service(socket, state_directory);
  }
  if (!finish_log()) std::_Exit(0);
  return 0;
}

}  // namespace
}  // namespace stoker

int main(int count, char** arguments) {
  return stoker::run_program("stokerd", [&] { return stoker::run_daemon(count, arguments); });
}
