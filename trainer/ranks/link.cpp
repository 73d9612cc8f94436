#include "trainer/ranks/link.hpp"

namespace stoker::trainer {

// A note is a line, so the bytes of a line's end and of the escape are escaped.
void Link::send(Note::Kind kind, std::string_view bytes) {
  if (is_closed_) return;
  unsent_ += static_cast<char>(kind);
  for (const char byte : bytes) {
    if (byte == '\n' || byte == '\\') unsent_ += '\\';
    unsent_ += byte == '\n' ? 'n' : byte;
  }
  unsent_ += '\n';
  flush();
}

void Link::flush() {
  if (!unsent_.empty())
    unsent_.erase(0, send_some(socket_.get(), unsent_).value_or(unsent_.size()));
}

pollfd Link::interest() const {
  return {is_closed_ ? -1 : socket_.get(),
          static_cast<short>(unsent_.empty() ? POLLIN : POLLIN | POLLOUT), 0};
}

void Link::move_bytes() {
  flush();
  is_closed_ = is_closed_ || !receiver_.receive(socket_.get());
}

std::optional<Note> Link::take() {
  const std::optional<std::string> line = receiver_.take_line();
  if (!line) return std::nullopt;
  Note note{static_cast<Note::Kind>((*line)[0])};
  for (std::size_t i = 1; i < line->size(); ++i) {
    const bool is_escaped = (*line)[i] == '\\';
    const char byte = (*line)[is_escaped ? ++i : i];
    note.bytes += is_escaped && byte == 'n' ? '\n' : byte;
  }
  return note;
}

std::optional<Note> Link::await(int milliseconds) {
  if (auto note = take()) return note;
  if (pollfd watched = interest(); !is_closed_ && poll(&watched, 1, milliseconds) > 0) move_bytes();
  return take();
}

}  // namespace stoker::trainer
