#include "common/shm/memo.hpp"

#include <algorithm>

namespace stoker {

Memo Memo::write(int segment, std::string_view question, std::uint64_t answer_bytes) {
  grow_segment(segment, sizeof(Header) + answer_bytes + question.size());
  Memo memo(segment);
  memo.header() = {answer_bytes, question.size()};
  std::ranges::copy(std::as_bytes(std::span(question)), memo.question_room().begin());
  return memo;
}

std::string_view Memo::question() const {
  return {reinterpret_cast<const char*>(question_room().data()), header().question_bytes};
}

std::span<std::byte> Memo::answer() const {
  return mapping_.bytes().subspan(sizeof(Header), header().answer_bytes);
}

std::span<std::byte> Memo::question_room() const {
  return mapping_.bytes().subspan(sizeof(Header) + header().answer_bytes, header().question_bytes);
}

}  // namespace stoker
