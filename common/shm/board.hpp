#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "common/error.hpp"
#include "common/shm/doorbell.hpp"
#include "common/shm/shared.hpp"
#include "common/shm/work.hpp"

namespace stoker {

enum class WorkState : std::uint8_t { kFree, kPosted, kClaimed, kDone, kFailed };

// Whether reads from disk go through the page cache.
enum class PageCache : std::uint8_t {
  kInUse,
  kUnknown,  // the consumer can have it warmed; the first batch's worker says if there is need
  kCold,     // and is passed by until it is warm
};

// Names one posting of work. Serial numbers start at 1 and never repeat.
struct Ticket {
  std::uint32_t entry = 0;
  std::uint64_t serial = 0;
};

struct Claim {
  Ticket ticket;
  Work work;
  bool is_retry = false;               // an earlier owner died or hung
  bool is_page_cache_suspect = false;  // and one may have done so on a page of its file
};

// Where the consumer posts work and workers claim it. There are no locks. One word for each entry
// holds its state, serial number and owner, and changes only by compare-and-swap:
//
//            post             claim             finish, fail
//     free ───────► posted ───────► claimed ──────────────► done, failed
//       ▲             │ ▲              │                        │
//       │             │ └── hand_on ───┘                        │
//       └─────────────┴──────────── withdraw ───────────────────┘
//
// So whichever process dies, and wherever, each entry is in one of these states, and a claimed one
// names the worker that the daemon must fence before it hands the work on.
class Board {
 public:
  static constexpr std::uint32_t kEntries = 512;

  // --- The consumer's calls.

  // No worker starts `work` until every load with a serial number up to `after_loads` is done.
  // Unless it `wakes` one, an idle worker finds it at its next heartbeat.
  Ticket post(const Work& work, std::uint64_t after_loads = 0, bool wakes = true);
  WorkState state(Ticket ticket) const;
  Error failure(Ticket ticket) const;
  // Frees the entry, unless a worker holds it.
  bool withdraw(Ticket ticket);
  // Tells the workers and the daemon that nothing more will be posted or awaited.
  void abandon();
  // Abandons this board, and leaves it empty. Tickets then hold for `fresh`, where claimed work is
  // posted again. No worker may start there until every worker here is fenced.
  void move_to(Board& fresh);

  // --- A worker's calls.

  // The oldest ready batch, else the oldest load: the consumer waits for the first and not yet for
  // the second. It passes over what is reserved for another worker.
  std::optional<Claim> claim(std::uint32_t worker);
  // True if no earlier attempt at this work got as far as `step`.
  bool reach_step(const Claim& claim, std::uint64_t step);
  void finish(const Claim& claim);
  void fail(const Claim& claim, ErrorKind kind, std::string_view message);

  // --- The daemon's calls.

  // The oldest, if it has several because it reads ahead.
  std::optional<Claim> held_by(std::uint32_t worker) const;
  // Only once the owner can execute no further instruction, or as its own last deed.
  void hand_on(const Claim& claim, bool suspects_page_cache = false);
  // Whether a worker holds work, or could claim some.
  bool has_work() const;
  std::uint32_t ready_batches() const;
  std::uint64_t last_serial() const { return last_serial_.load(std::memory_order_acquire); }
  bool is_abandoned() const { return is_abandoned_.load(std::memory_order_acquire); }

  // Set by the daemon while a killed worker is stuck in the kernel, where it may hold pages.
  Shared<bool> is_page_cache_suspect{false};

  Shared<PageCache> page_cache{PageCache::kInUse};

  Doorbell work_bell;    // wakes workers
  Doorbell result_bell;  // wakes the consumer

 private:
  struct alignas(kCacheLineBytes) Entry {
    Shared<std::uint64_t> word{0};
    Shared<std::uint64_t> after_loads{0};
    Shared<std::uint64_t> furthest_step{0};
    Work work;  // written while the entry is free, read while it is claimed
  };
  struct Failure {
    ErrorKind kind = ErrorKind::kOther;
    SharedText<1020> message;
  };
  struct Candidate {
    std::uint32_t entry;
    std::uint64_t word;
  };

  std::optional<Candidate> next_ready(std::uint32_t worker) const;
  std::uint32_t entries_used() const;
  void move_entry(std::uint32_t index, Board& fresh);
  void leave_claim(const Claim& claim, WorkState next);

  alignas(kCacheLineBytes) Shared<std::uint64_t> last_serial_{0};
  Shared<std::uint32_t> entries_used_{0};  // keeps scans short
  Shared<bool> is_abandoned_{false};
  std::array<Entry, kEntries> entries_;
  std::array<Failure, kEntries> failures_;
};

}  // namespace stoker
