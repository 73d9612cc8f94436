#include "loader_worker/survey/shelf.hpp"

#include <cstring>

#include "common/protocol/encoding.hpp"
#include "common/shm/shared.hpp"
#include "loader_worker/survey/finder.hpp"

namespace stoker {
namespace {

// The segment is words: how many are used, where each slot's entry is, and the entries. An entry is
// its size in bytes, and then those.
using Word = Shared<std::uint64_t>;

}  // namespace

void Shelf::begin(const Agenda& agenda) const {
  const std::uint64_t words = 2 + agenda.errands.size();
  empty_segment(segment_);
  grow_segment(segment_, words * sizeof(Word));
  Mapping(segment_).as<Word>()[0] = words;
  append(0, encode(agenda));
}

std::uint64_t Shelf::append(std::size_t slot, std::string_view bytes) const {
  const std::uint64_t words = 1 + divide_up(bytes.size(), sizeof(Word));
  const std::uint64_t start = Mapping(segment_).as<Word>()[0].fetch_add(words);
  grow_segment(segment_, (start + words) * sizeof(Word));
  const Mapping mapping(segment_);
  mapping.as<Word>()[start] = bytes.size();
  std::memcpy(&mapping.bytes()[(start + 1) * sizeof(Word)], bytes.data(), bytes.size());
  mapping.as<Word>()[1 + slot] = start;
  return (start + words) * sizeof(Word);
}

template <typename Value>
Value Shelf::read(std::size_t slot) const {
  const Mapping mapping(segment_);
  const std::uint64_t start = mapping.as<Word>()[1 + slot];
  return decode<Value>(
      {&mapping.as<char>()[(start + 1) * sizeof(Word)], mapping.as<Word>()[start]});
}

Agenda Shelf::agenda() const {
  return read<Agenda>(0);
}

bool Shelf::has(std::size_t errand) const {
  return Mapping(segment_).as<Word>()[2 + errand] != 0;
}

void Shelf::put(std::size_t errand, const Findings& findings, const SurveyRequest& request) const {
  require_room_for_findings(append(1 + errand, encode(findings)), request);
}

Findings Shelf::take(std::size_t errand) const {
  return read<Findings>(1 + errand);
}

}  // namespace stoker
