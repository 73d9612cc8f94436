#include "trainer/ranks/network.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

using FoundAddress = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

FoundAddress parse_endpoint(const Endpoint& endpoint) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int code =
      getaddrinfo(endpoint.address.c_str(), std::to_string(endpoint.port).c_str(), &hints, &found);
  return {code == 0 ? found : nullptr, freeaddrinfo};
}

Endpoint endpoint_of(const sockaddr* address) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{'0'};
  getnameinfo(address, address->sa_family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6),
              host.data(), host.size(), port.data(), port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

Endpoint end_of(int socket, decltype(getsockname) ask) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  if (ask(socket, address, &size) != 0) throw_errno("lost a rank's connection");
  return endpoint_of(address);
}

Descriptor socket_for(const FoundAddress& address) {
  if (!address) return {};
  Descriptor made(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int on = 1;  // each step waits for a note; a listener passes this on
  setsockopt(made.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return made;
}

}  // namespace

std::vector<std::string> outward_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw_errno("cannot list this machine's addresses");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  const char* chosen = std::getenv("STOKER_INTERFACE");
  std::vector<std::string> addresses;
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    const int family = one->ifa_addr != nullptr ? one->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) ||
        (one->ifa_flags & (IFF_UP | IFF_LOOPBACK)) != IFF_UP ||
        (chosen != nullptr && std::string_view(chosen) != one->ifa_name)) {
      continue;
    }
    std::string address = endpoint_of(one->ifa_addr).address;
    const bool is_link_local = address.find('%') != std::string::npos;
    if (!is_link_local) addresses.push_back(std::move(address));
  }
  return addresses;
}

Descriptor listen_on_any_port(const std::string& address) {
  const FoundAddress found = parse_endpoint({address});
  Descriptor listener = socket_for(found);
  if (!listener || bind(listener.get(), found->ai_addr, found->ai_addrlen) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0) {
    return {};
  }
  return listener;
}

Descriptor accept_caller(int listener) {
  return Descriptor(accept4(listener, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
}

Descriptor dial(const Endpoint& endpoint, int milliseconds) {
  const FoundAddress found = parse_endpoint(endpoint);
  Descriptor line = socket_for(found);
  if (!line ||
      (connect(line.get(), found->ai_addr, found->ai_addrlen) != 0 && errno != EINPROGRESS))
    return {};
  pollfd watched{line.get(), POLLOUT, 0};
  if (poll(&watched, 1, milliseconds) <= 0 || watched.revents != POLLOUT) return {};
  return line;
}

Endpoint own_end(int socket) {
  return end_of(socket, getsockname);
}

Endpoint other_end(int socket) {
  return end_of(socket, getpeername);
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string machine_identity() {
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return boot.empty() ? host_name() : boot;
}

std::string loopback_identity() {
  std::error_code unknown;
  return machine_identity() + std::filesystem::read_symlink("/proc/self/ns/net", unknown).string();
}

}  // namespace stoker::trainer
