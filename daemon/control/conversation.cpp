#include "daemon/control/conversation.hpp"

#include <fmt/format.h>
#include <poll.h>

#include "common/text.hpp"

namespace stoker {
namespace {

// A client that has only stopped sending still waits for its answers.
bool is_closed_for_good(int socket) {
  pollfd watched{socket, 0, 0};
  return poll(&watched, 1, 0) > 0;
}

}  // namespace

Conversation::Next Conversation::take_turn(int socket, Registry& registry) {
  // A client that doesn't read its answers isn't listened to, so nothing piles up.
  bool has_answered = false;
  if (unsent_.empty() && !reply_) {
    has_answered = answer_one(registry);
    if (!has_answered) {
      if (has_hung_up_) return Next::kEnd;
      has_hung_up_ = !receiver_.receive(socket);
      if (has_hung_up_) receiver_.end_line();
      has_answered = answer_one(registry);
    }
    if (!has_answered && receiver_.pending_bytes() > kLongestLineBytes) {
      refuse_client(socket, fmt::format("the line is longer than {}. Send less in one request.",
                                        format_bytes(kLongestLineBytes)));
      return Next::kEnd;
    }
  }
  if (reply_) {
    auto line = reply_();
    if (!line && !is_closed_for_good(socket)) return Next::kTurnAfterTick;
    unsent_ = std::move(line).value_or("");
    reply_ = nullptr;
  }
  if (!unsent_.empty()) {
    const auto sent = send_some(socket, unsent_);
    if (!sent) return Next::kEnd;
    unsent_ = unsent_.substr(*sent);
    if (!unsent_.empty()) return Next::kWrite;
  }
  if (receiver_.has_line()) return Next::kTurnAgain;
  return has_hung_up_ ? Next::kEnd : Next::kRead;
}

bool Conversation::answer_one(Registry& registry) {
  const auto line = receiver_.take_line();
  if (!line) return false;
  has_spoken_ = true;
  reply_ = answer_line(registry, client_, *line, receiver_);
  return true;
}

void refuse_client(int socket, const std::string& reason) {
  send_some(socket, refusal_line(reason));
}

}  // namespace stoker
