#include "common/shm/board.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <vector>

namespace stoker {
namespace {

struct Word {
  std::uint64_t state_bits : 3 = 0;
  std::uint64_t is_load : 1 = 0;
  std::uint64_t is_retry : 1 = 0;
  std::uint64_t is_page_cache_suspect : 1 = 0;
  std::uint64_t is_reserved : 1 = 0;  // for its owner
  std::uint64_t owner : 9 = 0;
  std::uint64_t serial : 48 = 0;

  WorkState state() const { return static_cast<WorkState>(state_bits); }

  Word in_state(WorkState next) const {
    Word word = *this;
    word.state_bits = static_cast<std::uint64_t>(next);
    return word;
  }

  Claim claim_on(std::uint32_t entry, const Work& work) const {
    return {{entry, serial}, work, is_retry != 0, is_page_cache_suspect != 0};
  }
};

Word load_word(const Shared<std::uint64_t>& word) {
  return std::bit_cast<Word>(word.load(std::memory_order_acquire));
}

bool change_word(Shared<std::uint64_t>& word, Word from, Word to) {
  auto expected = std::bit_cast<std::uint64_t>(from);
  return word.compare_exchange_strong(expected, std::bit_cast<std::uint64_t>(to),
                                      std::memory_order_acq_rel, std::memory_order_relaxed);
}

}  // namespace

Ticket Board::post(const Work& work, std::uint64_t after_loads, bool wakes) {
  std::uint32_t index = 0;
  while (index < kEntries && load_word(entries_[index].word).state() != WorkState::kFree) ++index;
  require(index < kEntries, "the plan leaves room on the board");
  if (index >= entries_used()) entries_used_.store(index + 1, std::memory_order_release);

  Entry& entry = entries_[index];
  const std::uint64_t serial = last_serial_.load(std::memory_order_relaxed) + 1;
  entry.work = work;
  entry.after_loads.store(after_loads, std::memory_order_relaxed);
  entry.furthest_step.store(0, std::memory_order_relaxed);
  const bool is_reserved = work.reserved_for != kAnyWorker;
  const Word posted = Word{.is_load = work.is_load(),
                           .is_reserved = is_reserved,
                           .owner = is_reserved ? work.reserved_for : 0,
                           .serial = serial}
                          .in_state(WorkState::kPosted);
  require(change_word(entry.word, Word{}, posted), "only the consumer changes a free entry");
  last_serial_.store(serial, std::memory_order_release);
  if (wakes) work_bell.ring(is_reserved ? INT_MAX : 1);
  return {index, serial};
}

WorkState Board::state(Ticket ticket) const {
  const Word word = load_word(entries_[ticket.entry].word);
  return word.serial == ticket.serial ? word.state() : WorkState::kFree;
}

Error Board::failure(Ticket ticket) const {
  const Failure& failure = failures_[ticket.entry];
  return Error(failure.message.get(), failure.kind);
}

bool Board::withdraw(Ticket ticket) {
  for (;;) {
    const Word word = load_word(entries_[ticket.entry].word);
    if (word.serial != ticket.serial) return true;
    if (word.state() == WorkState::kClaimed) return false;
    if (change_word(entries_[ticket.entry].word, word, Word{})) return true;
  }
}

void Board::abandon() {
  is_abandoned_.store(true, std::memory_order_release);
  work_bell.ring();
}

void Board::move_to(Board& fresh) {
  abandon();
  // The oldest goes last: a load that is gone looks finished to what waits for it.
  std::vector<std::uint32_t> indices(entries_used());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(indices, std::greater(), [&](std::uint32_t index) -> std::uint64_t {
    return load_word(entries_[index].word).serial;
  });
  for (const std::uint32_t index : indices) move_entry(index, fresh);
  fresh.entries_used_.store(entries_used(), std::memory_order_release);
  fresh.last_serial_.store(last_serial(), std::memory_order_release);
}

void Board::move_entry(std::uint32_t index, Board& fresh) {
  Entry& from = entries_[index];
  auto word = std::bit_cast<Word>(from.word.exchange(0, std::memory_order_acq_rel));
  if (word.state() == WorkState::kClaimed) {
    word = word.in_state(WorkState::kPosted);
    word.is_retry = 1;
  }
  if (word.state() == WorkState::kFailed) fresh.failures_[index] = failures_[index];
  Entry& to = fresh.entries_[index];
  to.work = from.work;
  to.after_loads.store(from.after_loads.load(std::memory_order_relaxed), std::memory_order_relaxed);
  to.furthest_step.store(from.furthest_step.load(std::memory_order_relaxed),
                         std::memory_order_relaxed);
  to.word.store(std::bit_cast<std::uint64_t>(word), std::memory_order_release);
}

std::optional<Claim> Board::claim(std::uint32_t worker) {
  while (const auto candidate = next_ready(worker)) {
    const auto posted = std::bit_cast<Word>(candidate->word);
    Word claimed = posted.in_state(WorkState::kClaimed);
    claimed.owner = worker;
    Entry& entry = entries_[candidate->entry];
    if (change_word(entry.word, posted, claimed)) {
      return posted.claim_on(candidate->entry, entry.work);
    }
  }
  return std::nullopt;
}

std::optional<Board::Candidate> Board::next_ready(std::uint32_t worker) const {
  // Later postings are left for the next scan, as this one may have passed their loads' entries
  // while those were still free.
  const std::uint64_t newest = last_serial();
  constexpr std::uint64_t kNone = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t oldest_unfinished_load = kNone;
  std::array<std::optional<Candidate>, 2> oldest;  // of other work, and of loads
  const std::uint32_t used = entries_used();
  for (std::uint32_t index = 0; index < used; ++index) {
    const Word word = load_word(entries_[index].word);
    if (word.state() == WorkState::kFree || word.state() == WorkState::kDone) continue;
    if (word.is_load) {
      oldest_unfinished_load = std::min<std::uint64_t>(oldest_unfinished_load, word.serial);
    }
    if (word.state() != WorkState::kPosted || word.serial > newest) continue;
    if (word.is_reserved && worker != kAnyWorker && worker != word.owner) continue;
    std::optional<Candidate>& best = oldest[word.is_load];
    if (!best || word.serial < std::bit_cast<Word>(best->word).serial) {
      best = {index, std::bit_cast<std::uint64_t>(word)};
    }
  }
  // If the entry has been reused since, this is another posting's value, and the claim will fail.
  for (const std::optional<Candidate>& candidate : oldest) {
    if (candidate && entries_[candidate->entry].after_loads.load(std::memory_order_relaxed) <
                         oldest_unfinished_load)
      return candidate;
  }
  return std::nullopt;
}

bool Board::reach_step(const Claim& claim, std::uint64_t step) {
  Shared<std::uint64_t>& furthest = entries_[claim.ticket.entry].furthest_step;
  if (!claim.is_retry || step > furthest.load(std::memory_order_relaxed)) {
    // Scans read this cache line, so it is written ever more rarely on a first attempt.
    if (claim.is_retry || std::has_single_bit(step))
      furthest.store(step, std::memory_order_relaxed);
    return true;
  }
  return false;
}

void Board::finish(const Claim& claim) {
  leave_claim(claim, WorkState::kDone);
  if (claim.work.is_load()) work_bell.ring();
  result_bell.ring();
}

void Board::fail(const Claim& claim, ErrorKind kind, std::string_view message) {
  failures_[claim.ticket.entry].kind = kind;
  failures_[claim.ticket.entry].message.set(message);
  leave_claim(claim, WorkState::kFailed);
  result_bell.ring();
}

std::optional<Claim> Board::held_by(std::uint32_t worker) const {
  std::optional<Claim> oldest;
  const std::uint32_t used = entries_used();
  for (std::uint32_t index = 0; index < used; ++index) {
    const Word word = load_word(entries_[index].word);
    if (word.state() == WorkState::kClaimed && word.owner == worker &&
        (!oldest || word.serial < oldest->ticket.serial)) {
      oldest = word.claim_on(index, entries_[index].work);
    }
  }
  return oldest;
}

void Board::hand_on(const Claim& claim, bool suspects_page_cache) {
  Shared<std::uint64_t>& shared = entries_[claim.ticket.entry].word;
  const Word word = load_word(shared);
  if (word.serial != claim.ticket.serial || word.state() != WorkState::kClaimed) return;
  Word posted = word.in_state(WorkState::kPosted);
  posted.is_retry = 1;
  if (suspects_page_cache) posted.is_page_cache_suspect = 1;
  change_word(shared, word, posted);
  work_bell.ring();
}

std::uint32_t Board::ready_batches() const {
  std::uint32_t ready = 0;
  for (std::uint32_t index = 0; index < entries_used(); ++index) {
    const Word word = load_word(entries_[index].word);
    if (word.state() == WorkState::kDone && !word.is_load) ++ready;
  }
  return ready;
}

bool Board::has_work() const {
  const auto is_claimed = [](const Entry& entry) {
    return load_word(entry.word).state() == WorkState::kClaimed;
  };
  return next_ready(kAnyWorker) ||
         std::any_of(entries_.begin(), entries_.begin() + entries_used(), is_claimed);
}

std::uint32_t Board::entries_used() const {
  return std::min(entries_used_.load(std::memory_order_acquire), kEntries);
}

void Board::leave_claim(const Claim& claim, WorkState next) {
  Shared<std::uint64_t>& shared = entries_[claim.ticket.entry].word;
  const Word word = load_word(shared);
  const bool has_left = word.serial == claim.ticket.serial && word.state() == WorkState::kClaimed &&
                        change_word(shared, word, word.in_state(next));
  std::atomic_thread_fence(std::memory_order_acquire);  // a failed swap orders nothing
  require(has_left || is_abandoned(), "a claim on a board in use is taken only from a dead worker");
}

}  // namespace stoker
