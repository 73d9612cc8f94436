#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "common/shm/segment.hpp"

namespace stoker {

// A question about a stream's files, with room for its answer, in the report segment. The consumer
// writes it, and a worker then looks it up in the disk cache or stores it there. Without room of
// its own, the answer is the index.
class Memo {
 public:
  static Memo write(int segment, std::string_view question, std::uint64_t answer_bytes);
  explicit Memo(int segment) : mapping_(segment) {}

  std::string_view question() const;
  std::span<std::byte> answer() const;

  // Each attempt at a look-up ends by setting this.
  void set_answered(bool is_answered) const { header().is_answered = is_answered; }
  bool is_answered() const { return header().is_answered; }

 private:
  struct Header {
    std::uint64_t answer_bytes = 0;
    std::uint64_t question_bytes = 0;
    bool is_answered = false;
  };

  Header& header() const { return mapping_.as<Header>().front(); }
  std::span<std::byte> question_room() const;

  Mapping mapping_;
};

}  // namespace stoker
