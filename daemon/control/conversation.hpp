#pragma once

#include <cstddef>
#include <string>

#include "common/os/socket.hpp"
#include "daemon/control/methods.hpp"
#include "daemon/host/client.hpp"

namespace stoker {

// The lines that pass between the daemon and one client. Each turn does a bounded amount of work,
// and never waits, so no client delays another.
class Conversation {
 public:
  static constexpr std::size_t kLongestLineBytes = 16 << 20;

  enum class Next : std::uint8_t { kRead, kWrite, kTurnAgain, kTurnAfterTick, kEnd };

  explicit Conversation(Client client) : client_(client) {}

  Next take_turn(int socket, Registry& registry);

  bool has_spoken() const { return has_spoken_; }
  std::size_t held_bytes() const { return receiver_.pending_bytes() + unsent_.size(); }

 private:
  bool answer_one(Registry& registry);

  Client client_;
  LineReceiver receiver_;
  Reply reply_;  // that isn't ready
  std::string unsent_;
  bool has_spoken_ = false;
  bool has_hung_up_ = false;
};

// Tells a client why it is being dropped, if it has room for that.
void refuse_client(int socket, const std::string& reason);

}  // namespace stoker
