// Unix stream sockets that carry lines of text and, with them, descriptors.
#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/os/descriptor.hpp"

namespace stoker {

// Where this user's daemons listen: $XDG_RUNTIME_DIR/stoker, else /tmp/stoker-UID. It is given
// mode 0700, and refused if it is anyone else's, or if anyone else could write to it.
std::filesystem::path socket_directory();
// The same for all of this user's daemons, whether or not they run within a login.
std::filesystem::path common_directory();
std::filesystem::path service_socket_path();
// Wherever a service of this user's may listen without being told: also from the system's unit, or
// from a login that has other variables than this one.
std::vector<std::filesystem::path> service_socket_paths();
std::filesystem::path private_socket_path(pid_t daemon);

// All sockets here are non-blocking and close on exec.
Descriptor connect_socket(const std::filesystem::path& path);  // empty, with errno set, on failure
Descriptor listen_on_socket(const std::filesystem::path& path);

std::pair<Descriptor, Descriptor> socket_pair();
std::filesystem::path bound_path(int listener);

struct Peer {
  pid_t pid;  // 0 if it is in another PID namespace
  uid_t user;
};
Peer socket_peer(int socket);

// Returns how many bytes went, which may be 0, or nothing if the peer is gone. The descriptors go
// if any byte does.
std::optional<std::size_t> send_some(int socket, std::string_view bytes,
                                     std::span<const int> descriptors = {});

class LineReceiver {
 public:
  // Reads what has arrived. False if the peer is gone.
  bool receive(int socket);
  // Makes a line of whatever has no end yet.
  void end_line();
  bool has_line();
  std::optional<std::string> take_line();
  std::vector<Descriptor> take_descriptors();
  std::size_t pending_bytes() const { return pending_.size() - taken_; }

 private:
  std::string pending_;
  std::size_t taken_ = 0;
  std::size_t searched_ = 0;  // there is no line's end from `taken_` up to here
  std::vector<Descriptor> descriptors_;
};

}  // namespace stoker
