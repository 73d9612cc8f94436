#include "common/row_set.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "common/arithmetic.hpp"
#include "common/os/vector_level.hpp"
#include "common/search.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kAllBits = ~std::uint64_t{0};
constexpr std::uint64_t kMostBitsInPiece = 1024;  // a search counts through them
constexpr std::uint64_t kBitsWorthAPiece = 192;
constexpr std::size_t kSearchesAtOnce = 32;

struct Header {
  std::uint64_t stride;
  std::uint64_t pieces;
  std::uint64_t words;
};

// The first place from `from` on whose bit is `value`, or the end of the words.
std::uint64_t find_bit(std::span<const std::uint64_t> words, std::uint64_t from, bool value) {
  std::uint64_t wanted = kAllBits << (from % kWordBits);
  for (std::uint64_t index = from / kWordBits; index < words.size(); ++index) {
    const std::uint64_t found = (value ? words[index] : ~words[index]) & wanted;
    if (found != 0) return index * kWordBits + std::countr_zero(found);
    wanted = kAllBits;
  }
  return words.size() * kWordBits;
}

// For each byte, the places of its set bits.
constexpr auto kPlacesInByte = [] {
  std::array<std::array<std::uint8_t, 8>, 256> places{};
  for (unsigned byte = 0; byte < places.size(); ++byte) {
    for (unsigned rest = byte, found = 0; rest != 0; rest &= rest - 1)
      places[byte][found++] = std::countr_zero(rest);
  }
  return places;
}();

// The place of the set bit that has `earlier` of them before it.
std::uint64_t place_of_set_bit(const std::uint64_t* words, std::uint64_t earlier) {
  std::uint64_t place = 0;
  for (; std::cmp_greater_equal(earlier, std::popcount(*words)); ++words, place += kWordBits)
    earlier -= std::popcount(*words);
  std::uint64_t word = *words;
#pragma GCC unroll 3
  for (std::uint64_t half = kWordBits / 2; half >= 8; half /= 2) {
    const std::uint64_t in_low_half = std::popcount(word & ~(kAllBits << half));
    const std::uint64_t skips = -static_cast<std::uint64_t>(earlier >= in_low_half);
    earlier -= in_low_half & skips;
    word >>= half & skips;
    place += half & skips;
  }
  return place + kPlacesInByte[word & 0xff][earlier];
}

}  // namespace

RowSet::RowSet(RowRange rows) {
  Builder builder;
  builder.add(rows);
  *this = std::move(builder).finish();
}

RowSet::RowSet(std::span<const std::byte> written) {
  const auto* header = reinterpret_cast<const Header*>(written.data());
  stride_ = header->stride;
  pieces_ = {reinterpret_cast<const Piece*>(header + 1), header->pieces};
  words_ = {reinterpret_cast<const std::uint64_t*>(pieces_.data() + pieces_.size()), header->words};
}

std::uint64_t RowSet::bytes() const {
  return sizeof(Header) + pieces_.size_bytes() + words_.size_bytes();
}

void RowSet::write_to(std::span<std::byte> bytes) const {
  const Header header{stride_, pieces_.size(), words_.size()};
  auto next = std::ranges::copy(std::as_bytes(std::span(&header, 1)), bytes.begin()).out;
  next = std::ranges::copy(std::as_bytes(pieces_), next).out;
  std::ranges::copy(std::as_bytes(words_), next);
}

const RowSet::Piece* RowSet::piece_by(std::uint64_t Piece::* key, std::uint64_t value) const {
  return last_up_to(pieces_.first(pieces_.size() - 1), key, value);
}

std::uint64_t RowSet::row_at(std::uint64_t index) const {
  replace_by_rows({&index, 1});
  return index;
}

void RowSet::replace_by_rows(std::span<std::uint64_t> indices) const {
  if (pieces_.size() == 2 && words_.empty()) {
    const std::uint64_t first_row = pieces_.front().first_row;
    if (first_row == 0 && stride_ == 1) return;
    for (const std::uint64_t stride = stride_; std::uint64_t& value : indices)
      value = first_row + value * stride;
    return;
  }
  vectorised([this, indices] {  // for the instruction that counts bits
    for (std::size_t done = 0; done < indices.size(); done += kSearchesAtOnce)
      search_in_step(indices.subspan(done, std::min(kSearchesAtOnce, indices.size() - done)));
  });
}

// The searches take each step together, so that their waits for memory overlap.
void RowSet::search_in_step(std::span<std::uint64_t> indices) const {
  std::array<const Piece*, kSearchesAtOnce> found;
  std::fill_n(found.begin(), indices.size(), pieces_.data());
  for (std::size_t count = pieces_.size() - 1; count > 1; count -= count / 2) {
    for (std::size_t i = 0; i < indices.size(); ++i)
      found[i] +=
          count / 2 * static_cast<std::size_t>(found[i][count / 2].first_index <= indices[i]);
  }
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const auto words = words_of(found[i]);
    __builtin_prefetch(words.data());
    __builtin_prefetch(words.data() + words.size() / 2);
  }
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const std::uint64_t earlier = indices[i] - found[i]->first_index;
    const auto words = words_of(found[i]);
    indices[i] = found[i]->first_row +
                 (words.empty() ? earlier * stride_ : place_of_set_bit(words.data(), earlier));
  }
}

std::uint64_t RowSet::count_before(std::uint64_t row) const {
  if (empty() || row <= pieces_.front().first_row) return 0;
  const Piece* piece = piece_by(&Piece::first_row, row);
  const auto words = words_of(piece);
  const std::uint64_t place = row - piece->first_row;
  if (words.empty())
    return std::min(piece[1].first_index, piece->first_index + divide_up(place, stride_));
  if (place / kWordBits >= words.size()) return piece[1].first_index;
  std::uint64_t count = piece->first_index;
  for (const std::uint64_t word : words.first(place / kWordBits)) count += std::popcount(word);
  return count + std::popcount(words[place / kWordBits] & ~(kAllBits << (place % kWordBits)));
}

RowSet::Iterator RowSet::begin() const {
  return from_index(0);
}

RowSet::Iterator RowSet::from_index(std::uint64_t index) const {
  Iterator iterator;
  if (index >= size()) return iterator;
  iterator.set_ = this;
  iterator.piece_ = piece_by(&Piece::first_index, index);
  iterator.find_run_from(row_at(index));
  return iterator;
}

RowSet::Iterator RowSet::from_row(std::uint64_t row) const {
  return from_index(count_before(row));
}

void RowSet::Iterator::find_run_from(std::uint64_t row) {
  const auto words = set_->words_of(piece_);
  const std::uint64_t length = words.empty()
                                   ? (piece_[1].first_index - piece_->first_index) * set_->stride_
                                   : find_bit(words, row - piece_->first_row, false);
  run_ = {row, piece_->first_row + length};
}

RowSet::Iterator& RowSet::Iterator::operator++() {
  const auto words = set_->words_of(piece_);
  const std::uint64_t place = find_bit(words, run_.end - piece_->first_row, true);
  if (place < words.size() * kWordBits) {
    find_run_from(piece_->first_row + place);
  } else if (++piece_ != &set_->pieces_.back()) {
    find_run_from(piece_->first_row);
  } else {
    piece_ = nullptr;
  }
  return *this;
}

std::uint64_t RowSet::Builder::peak_bytes() const {
  return 2 * (std::span(pieces_).size_bytes() + std::span(words_).size_bytes());
}

void RowSet::Builder::set_bits(RowRange rows) {
  const Piece& piece = pieces_.back();
  for (std::uint64_t place = rows.first - piece.first_row, left = rows.size(); left > 0;) {
    const std::uint64_t index = piece.first_word + place / kWordBits;
    const std::uint64_t count = std::min(left, kWordBits - place % kWordBits);
    while (words_.size() <= index) words_.push_back(0);
    words_[index] |= kAllBits >> (kWordBits - count) << (place % kWordBits);
    place += count;
    left -= count;
  }
}

void RowSet::Builder::close_run() {
  if (open_.size() == 0) return;
  const bool may_join =
      stride_ == 1 && !pieces_.empty() && open_.end - pieces_.back().first_row <= kMostBitsInPiece;
  const bool has_bits = may_join && pieces_.back().first_word < words_.size();
  if (may_join &&
      open_.end - (has_bits ? closed_end_ : pieces_.back().first_row) <= kBitsWorthAPiece) {
    if (!has_bits) set_bits({pieces_.back().first_row, closed_end_});
    set_bits(open_);
    closed_rows_ += open_.size();
  } else {
    pieces_.push_back({closed_rows_, open_.first, words_.size()});
    closed_rows_ += open_.size() / stride_;
  }
  closed_end_ = open_.end;
}

RowSet RowSet::Builder::finish() && {
  close_run();
  pieces_.push_back({closed_rows_, closed_end_, words_.size()});
  const auto owner = std::make_shared<const Builder>(std::move(*this));
  RowSet set;
  set.owner_ = owner;
  set.stride_ = owner->stride_;
  set.pieces_ = owner->pieces_;
  set.words_ = owner->words_;
  return set;
}

bool overlap_within(const RowSet& one, RowRange part_of_one, const RowSet& other,
                    RowRange part_of_other) {
  const std::uint64_t rows = std::min(part_of_one.size(), part_of_other.size());
  auto ours = one.from_row(part_of_one.first);
  auto theirs = other.from_row(part_of_other.first);
  while (ours != RowSet::end() && theirs != RowSet::end()) {
    const std::uint64_t first =
        std::max(ours->first - part_of_one.first, theirs->first - part_of_other.first);
    const std::uint64_t our_end = ours->end - part_of_one.first;
    const std::uint64_t their_end = theirs->end - part_of_other.first;
    if (first >= rows) return false;
    if (first < std::min(our_end, their_end)) return true;
    ++(our_end < their_end ? ours : theirs);
  }
  return false;
}

}  // namespace stoker
