#include "common/shm/joint_work.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <bit>
#include <utility>

#include "common/arithmetic.hpp"
#include "common/os/marks.hpp"

namespace stoker {
namespace {

// It doubles with each theft, or two slow holders would take a part from each other for ever.
constexpr Seconds kPatienceWithOthers{3};
// The daemon hands on the work of a stream's own workers, and knows better when.
constexpr Seconds kPatienceWithOwn{30};
constexpr std::uint64_t kMostThefts = 15;
constexpr std::uint64_t kMostGoodTurns = 3;

struct PartWord {
  std::uint64_t is_held : 1 = 0;
  std::uint64_t is_done : 1 = 0;
  std::uint64_t is_leftover : 1 = 0;
  std::uint64_t thefts : 4 = 0;
  std::uint64_t turn : 15 = 0;  // tells one hold from the next
  std::uint64_t renewals : 18 = 0;
  std::uint64_t sharer : 24 = 0;

  static PartWord of(std::uint64_t bits) { return std::bit_cast<PartWord>(bits); }
  std::uint64_t bits() const { return std::bit_cast<std::uint64_t>(*this); }
};

}  // namespace

JointWork::Hold::Hold(Hold&& other) noexcept
    : word_(std::exchange(other.word_, nullptr)), value_(other.value_), bell_(other.bell_) {}

JointWork::Hold::~Hold() {
  PartWord next = PartWord::of(value_);
  next.is_held = 0;
  if (!next.is_done && change_to(next.bits())) bell_->ring();
}

bool JointWork::Hold::change_to(std::uint64_t next) {
  if (word_ != nullptr && !word_->compare_exchange_strong(value_, next, std::memory_order_acq_rel))
    word_ = nullptr;
  value_ = next;
  return word_ != nullptr;
}

bool JointWork::Hold::renew() {
  PartWord next = PartWord::of(value_);
  ++next.renewals;
  return change_to(next.bits());
}

void JointWork::Hold::finish() {
  PartWord next = PartWord::of(value_);
  next.is_held = 0;
  next.is_done = 1;
  if (change_to(next.bits())) bell_->ring();
}

JointWork::JointWork(int segment, std::uint32_t sharer)
    : segment_(segment),
      sharer_(sharer),
      mapping_(segment, 0, kHeadBytes),
      head_(mapping_.as<Head>().data()) {
  madvise(head_, kHeadBytes, MADV_DONTFORK);  // a child would keep the segment alive
}

bool JointWork::enter(int segment, std::uint32_t sharer) {
  return set_mark(segment, sharer);
}

std::uint32_t JointWork::parts_for(std::uint64_t bytes) {
  return std::clamp<std::uint64_t>(divide_up(bytes, 2 * kMiB), 1, kMostParts);
}

bool JointWork::is_done(std::uint32_t part) const {
  return PartWord::of(head_->parts.at(part).word.load(std::memory_order_acquire)).is_done;
}

std::optional<JointWork::Hold> JointWork::take(std::uint32_t part, std::uint64_t seen, Round round,
                                               bool is_theft) {
  PartWord next = PartWord::of(seen);
  next.is_held = 1;
  next.is_leftover = round == Round::kLeftovers;
  if (is_theft && next.thefts < kMostThefts) ++next.thefts;
  ++next.turn;
  next.sharer = sharer_;
  Shared<std::uint64_t>& word = head_->parts.at(part).word;
  if (!word.compare_exchange_strong(seen, next.bits(), std::memory_order_acq_rel)) return {};
  return Hold(word, next.bits(), head_->bell);
}

std::optional<JointWork::Hold> JointWork::take_if_free(std::uint32_t part, Round round) {
  const PartWord word = PartWord::of(head_->parts.at(part).word.load(std::memory_order_acquire));
  const bool is_own = word.sharer == sharer_ && word.is_leftover == (round == Round::kLeftovers);
  if (word.is_done || (word.is_held && !is_own)) return {};
  return take(part, word.bits(), round, false);
}

std::optional<JointWork::Hold> JointWork::take_if_left(std::uint32_t part) {
  if (std::optional<Hold> hold = take_if_free(part, Round::kLeftovers)) return hold;
  const PartWord word = PartWord::of(head_->parts.at(part).word.load(std::memory_order_acquire));
  if (!word.is_held) return {};
  const bool is_own = word.sharer == sharer_;
  if (!is_own && marks_of_others(segment_, word.sharer, word.sharer + 1).empty())
    return take(part, word.bits(), Round::kLeftovers, false);

  Silence& silence = silences_.at(part);
  silence.length += silence.clock.advance_to(Clock::now());
  if (std::exchange(silence.word, word.bits()) != word.bits()) silence.length = {};
  if (silence.length < (is_own ? kPatienceWithOwn : kPatienceWithOthers) * (1 << word.thefts))
    return {};
  return take(part, word.bits(), Round::kLeftovers, true);
}

bool JointWork::is_in_good_hands(std::uint32_t part) const {
  const PartWord word = PartWord::of(head_->parts.at(part).word.load(std::memory_order_relaxed));
  return word.is_held && word.sharer != sharer_ && word.turn <= kMostGoodTurns;
}

std::uint32_t JointWork::count_sharers() const {
  return 1 + marks_of_others(segment_, 0, kSharers).size();
}

std::uint32_t JointWork::count_own_done(std::uint32_t parts) const {
  return std::ranges::count_if(std::span(head_->parts).first(parts), [&](const Part& part) {
    const PartWord word = PartWord::of(part.word.load(std::memory_order_relaxed));
    return word.is_done && word.sharer == sharer_;
  });
}

}  // namespace stoker
