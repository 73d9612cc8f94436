#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "common/os/clock.hpp"
#include "common/shm/doorbell.hpp"
#include "common/shm/segment.hpp"
#include "common/shm/shared.hpp"

namespace stoker {

// Who is doing which part of filling a segment that several streams hold. They have no board and no
// daemon in common, so nobody can fence a holder. One word for each part changes by
// compare-and-swap:
//
//            take             finish
//     free ◄───────► held ───────────► done
//           release   │ ▲
//                     └─┘ renew; or another takes it, once its holder is gone or silent
//
// So a holder that has lost its part may write on, even after the part is done. That is harmless if
// it renews between reading a value and writing it. The value was then read before the part was
// taken, and whoever finished the part has since seen that the file is unchanged. So both write the
// same bytes.
class JointWork {
 public:
  static constexpr std::uint32_t kMostParts = 60;
  static constexpr std::uint32_t kSharers = 1 << 24;  // each stream draws its number from these
  static constexpr std::uint64_t kHeadBytes = 4096;   // of the segment; zeros at first

  // A stream goes through the parts twice, and may do both at once.
  enum class Round : bool { kFreeParts, kLeftovers };

  // Releases its part, unless that is finished or lost.
  class Hold {
   public:
    Hold(Hold&& other) noexcept;
    Hold& operator=(Hold&&) = delete;
    ~Hold();

    // Shows that the holder gets on. False if the part has been taken from it.
    bool renew();
    void finish();

   private:
    friend JointWork;
    Hold(Shared<std::uint64_t>& word, std::uint64_t value, Doorbell& bell)
        : word_(&word), value_(value), bell_(&bell) {}
    bool change_to(std::uint64_t next);

    Shared<std::uint64_t>* word_;
    std::uint64_t value_;
    Doorbell* bell_;
  };

  // `segment` must outlive this, and this its holds.
  JointWork(int segment, std::uint32_t sharer);

  // The sharer then counts as present, until all copies of this descriptor are closed.
  static bool enter(int segment, std::uint32_t sharer);
  // Of a segment that holds so many bytes of decoded rows.
  static std::uint32_t parts_for(std::uint64_t bytes);

  bool is_done(std::uint32_t part) const;
  // If it is free, or held by an earlier attempt at this very work.
  std::optional<Hold> take_if_free(std::uint32_t part, Round round);
  // Also if its holder is gone, or has been silent through these calls for too long.
  std::optional<Hold> take_if_left(std::uint32_t part);
  // Whether another stream holds it, and it isn't passed from one failing worker to the next.
  bool is_in_good_hands(std::uint32_t part) const;

  // Rung when a part is finished or released.
  Doorbell& bell() const { return head_->bell; }
  // For a segment that is filled from its start on.
  Shared<std::uint64_t>& used_bytes() const { return head_->used_bytes; }

  std::uint32_t count_sharers() const;
  // Of the first `parts`.
  std::uint32_t count_own_done(std::uint32_t parts) const;

 private:
  struct alignas(kCacheLineBytes) Part {
    Shared<std::uint64_t> word;
  };
  struct Head {
    std::array<Part, kMostParts> parts;
    Shared<std::uint64_t> used_bytes;
    Doorbell bell;
  };
  static_assert(sizeof(Head) <= kHeadBytes);

  struct Silence {
    std::uint64_t word = 0;
    Seconds length{};
    WakingTime clock;
  };

  std::optional<Hold> take(std::uint32_t part, std::uint64_t seen, Round round, bool is_theft);

  int segment_;
  std::uint32_t sharer_;
  Mapping mapping_;
  Head* head_;
  std::array<Silence, kMostParts> silences_;
};

}  // namespace stoker
