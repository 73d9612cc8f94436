#pragma once

#include <poll.h>

#include <optional>
#include <string>
#include <string_view>

#include "common/os/socket.hpp"

namespace stoker::trainer {

struct Note {
  enum class Kind : char {
    kHello = 'h',    // while ranks meet
    kData = 'd',     // for the main thread
    kBeat = 'b',     // what the sender is doing, and since when
    kSignal = 's',   // a stop signal that it caught
    kFailure = 'f',  // the kind of an Error, and its message
    kEnd = 'e',      // from rank 0: the status that the run ends with
  };

  Kind kind;
  std::string bytes;
};

// The connection between rank 0 and another. Only await() waits.
class Link {
 public:
  explicit Link(Descriptor socket) : socket_(std::move(socket)) {}

  void send(Note::Kind kind, std::string_view bytes);
  // What to poll for before the next call of move_bytes().
  pollfd interest() const;
  void move_bytes();
  std::optional<Note> take();
  // Nothing if none has come by then.
  std::optional<Note> await(int milliseconds);

  // Notes that came before may still be there to take.
  bool is_closed() const { return is_closed_; }
  std::size_t pending_bytes() const { return receiver_.pending_bytes(); }
  int socket() const { return socket_.get(); }

 private:
  void flush();

  Descriptor socket_;
  LineReceiver receiver_;
  std::string unsent_;
  bool is_closed_ = false;
};

}  // namespace stoker::trainer
