#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "client/link/joint_segment.hpp"
#include "common/arithmetic.hpp"
#include "common/plan/identities.hpp"
#include "common/shm/joint_work.hpp"

namespace stoker {

// Less is decoded again in about the time that it takes to find a sharer.
inline constexpr std::uint64_t kLeastSharedBytes = 1 * kMiB;

// What a stream has in common with this user's other streams on the machine.
class Sharing {
 public:
  explicit Sharing(std::uint64_t memory_bytes);

  // False if $STOKER_SHARING is "off".
  static bool is_wanted();

  std::uint32_t sharer() const { return sharer_; }
  std::uint64_t memory_bytes() const { return memory_bytes_; }  // the stream's "memory"

  // What records may take beside `taken_bytes` of `memory`. Those kept that don't fit are dropped.
  std::uint64_t make_room_beside(std::uint64_t taken_bytes);
  // For streams that open later.
  void keep(std::unique_ptr<JointSegment> record) { records_.push_back(std::move(record)); }

  // Tells those who wait for the `holds` that this stream gets on.
  void renew_holds() const;
  // The same, if the count of its workers' steps has changed.
  void note_progress(std::uint64_t steps);

  Identities identities;                              // empty if nothing is shared
  std::vector<std::unique_ptr<JointSegment>> caches;  // as the plan numbers them
  std::vector<JointWork::Hold*> holds;                // on the records that it is making

 private:
  std::uint64_t memory_bytes_;
  std::uint32_t sharer_;
  std::uint64_t steps_ = 0;
  std::vector<std::unique_ptr<JointSegment>> records_;
};

}  // namespace stoker
