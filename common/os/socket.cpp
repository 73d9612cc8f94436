#include "common/os/socket.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <pwd.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "common/error.hpp"

namespace stoker {
namespace {

constexpr std::size_t kMostDescriptors = 16;

struct alignas(cmsghdr) DescriptorBuffer {
  std::array<char, CMSG_SPACE(kMostDescriptors * sizeof(int))> bytes{};
};

// An address holds only 107 characters, so a longer path is reached through its open directory.
class SocketAddress {
 public:
  explicit SocketAddress(const std::filesystem::path& path) {
    std::string text = path;
    if (text.size() >= sizeof address_.sun_path) {
      directory_ = Descriptor(open(path.parent_path().c_str(), O_PATH | O_CLOEXEC));
      text = fmt::format("/proc/self/fd/{}/{}", directory_.get(), path.filename().string());
    }
    if (text.size() >= sizeof address_.sun_path) {
      throw SpecError(fmt::format("{}: too long a name for a socket. Shorten it.", path.string()));
    }
    text.copy(address_.sun_path, text.size());
  }

  const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&address_); }

 private:
  sockaddr_un address_{.sun_family = AF_UNIX};
  Descriptor directory_;
};

Descriptor new_socket() {
  Descriptor created(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!created) throw_errno("can't create a socket");
  return created;
}

bool make_private_directory(const std::filesystem::path& path) {
  mkdir(path.c_str(), 0700);
  struct stat status{};
  return lstat(path.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
         ((status.st_mode & 0777) == 0700 || chmod(path.c_str(), 0700) == 0);
}

// Two daemons that start at once must not both take a socket for stale. Not every file system can
// lock, and anyone can lock a shared directory, so this is only tried.
Descriptor lock_directory(const std::filesystem::path& path) {
  Descriptor directory(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  for (int attempt = 0; attempt < 200; ++attempt) {
    if (flock(directory.get(), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK) break;
    usleep(1000);
  }
  return directory;
}

std::filesystem::path directory_in_tmp() {
  std::filesystem::path path = fmt::format("/tmp/stoker-{}", geteuid());
  if (make_private_directory(path)) return path;
  throw Error(fmt::format("{} is not a private directory. Remove it, or set XDG_RUNTIME_DIR.",
                          path.string()));
}

std::string usual_runtime_directory() {
  return fmt::format("/run/user/{}", geteuid());
}

// Whoever sets the variable, as a test does, means to see no other place of this user's.
bool has_own_runtime_directory() {
  const char* runtime = std::getenv("XDG_RUNTIME_DIR");
  return runtime != nullptr && *runtime == '/' && runtime != usual_runtime_directory();
}

}  // namespace

std::filesystem::path socket_directory() {
  // Batch schedulers pass on the variable to machines that lack the directory.
  if (const char* runtime = std::getenv("XDG_RUNTIME_DIR"); runtime != nullptr && *runtime == '/') {
    std::filesystem::path path = std::filesystem::path(runtime) / "stoker";
    if (make_private_directory(path)) return path;
  }
  return directory_in_tmp();
}

std::filesystem::path common_directory() {
  return has_own_runtime_directory() ? socket_directory() : directory_in_tmp();
}

std::filesystem::path service_socket_path() {
  return socket_directory() / "stokerd.sock";
}

std::vector<std::filesystem::path> service_socket_paths() {
  std::vector<std::filesystem::path> paths{service_socket_path()};
  if (has_own_runtime_directory()) return paths;
  std::vector<std::string> directories{usual_runtime_directory() + "/stoker",
                                       fmt::format("/tmp/stoker-{}", geteuid())};
  if (const passwd* user = getpwuid(geteuid()))
    directories.push_back(fmt::format("/run/stoker-{}", user->pw_name));
  for (const std::filesystem::path directory : directories) {
    if (directory != paths.front().parent_path()) paths.push_back(directory / "stokerd.sock");
  }
  return paths;
}

std::filesystem::path private_socket_path(pid_t daemon) {
  return socket_directory() / fmt::format("private-{}.sock", daemon);
}

Descriptor connect_socket(const std::filesystem::path& path) {
  Descriptor connection = new_socket();
  if (connect(connection.get(), SocketAddress(path).get(), sizeof(sockaddr_un)) != 0) return {};
  return connection;
}

Descriptor listen_on_socket(const std::filesystem::path& path) {
  mkdir(path.parent_path().c_str(), 0700);
  const Descriptor lock = lock_directory(path.parent_path());
  if (std::error_code ignored; is_socket(path, ignored)) {
    if (connect_socket(path) || errno == EAGAIN) {
      throw Error(fmt::format("a daemon already listens on {}. Stop it, or choose another socket.",
                              path.string()));
    }
    if (errno == ECONNREFUSED) unlink(path.c_str());  // left by one that was killed
  }
  Descriptor listener = new_socket();
  // On Linux the file takes the socket's mode, so it is never open to others.
  if (fchmod(listener.get(), 0600) != 0 ||
      bind(listener.get(), SocketAddress(path).get(), sizeof(sockaddr_un)) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    throw_errno(fmt::format("can't listen on {}", path.string()));
  }
  return listener;
}

std::pair<Descriptor, Descriptor> socket_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0) {
    throw_errno("can't create a socket");
  }
  return {Descriptor(ends[0]), Descriptor(ends[1])};
}

std::filesystem::path bound_path(int listener) {
  sockaddr_un address{};
  socklen_t size = sizeof address;
  if (getsockname(listener, reinterpret_cast<sockaddr*>(&address), &size) != 0 ||
      address.sun_path[0] != '/') {
    throw SpecError("the socket has no absolute path. Give it one, so that it can have a mode.");
  }
  return std::string(address.sun_path, strnlen(address.sun_path, sizeof address.sun_path));
}

Peer socket_peer(int socket) {
  ucred credentials{};
  socklen_t size = sizeof credentials;
  if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    throw_errno("can't identify the socket's peer");
  }
  return {credentials.pid, credentials.uid};
}

std::optional<std::size_t> send_some(int socket, std::string_view bytes,
                                     std::span<const int> descriptors) {
  require(descriptors.size() <= kMostDescriptors, "a message has few descriptors");
  iovec text{const_cast<char*>(bytes.data()), bytes.size()};
  msghdr message{.msg_iov = &text, .msg_iovlen = 1};
  DescriptorBuffer buffer;
  if (!descriptors.empty()) {
    message.msg_control = buffer.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  const ssize_t sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
  if (sent >= 0) return sent;
  if (errno == EAGAIN || errno == EINTR) return 0;
  return std::nullopt;
}

bool LineReceiver::receive(int socket) {
  std::array<char, 1 << 16> block;
  iovec text{block.data(), block.size()};
  DescriptorBuffer buffer;
  msghdr message{.msg_iov = &text,
                 .msg_iovlen = 1,
                 .msg_control = buffer.bytes.data(),
                 .msg_controllen = buffer.bytes.size()};
  const ssize_t received = recvmsg(socket, &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  if (received <= 0) return received < 0 && (errno == EAGAIN || errno == EINTR);
  searched_ -= taken_;
  pending_.erase(0, std::exchange(taken_, 0)).append(block.data(), received);
  const cmsghdr* header = CMSG_FIRSTHDR(&message);
  if (header != nullptr && header->cmsg_level == SOL_SOCKET && header->cmsg_type == SCM_RIGHTS) {
    std::vector<int> numbers((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(numbers.data(), CMSG_DATA(header), numbers.size() * sizeof(int));
    descriptors_.clear();
    for (const int number : numbers) descriptors_.emplace_back(number);
  }
  return true;
}

void LineReceiver::end_line() {
  if (pending_bytes() > 0 && pending_.back() != '\n') pending_ += '\n';
}

bool LineReceiver::has_line() {
  searched_ = std::min(pending_.find('\n', searched_), pending_.size());
  return searched_ < pending_.size();
}

std::optional<std::string> LineReceiver::take_line() {
  if (!has_line()) return std::nullopt;
  std::string line = pending_.substr(taken_, searched_ - taken_);
  taken_ = ++searched_;
  if (taken_ == pending_.size()) {
    std::string().swap(pending_);  // a long line's room is given back
    taken_ = searched_ = 0;
  }
  return line;
}

std::vector<Descriptor> LineReceiver::take_descriptors() {
  return std::exchange(descriptors_, {});
}

}  // namespace stoker
