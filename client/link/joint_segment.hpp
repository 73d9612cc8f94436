#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "client/link/unforked_descriptor.hpp"
#include "common/shm/segment.hpp"

namespace stoker {

// A segment that all of one user's streams on a machine find by its key. It has no name in any file
// system, so it goes with its last holder.
//
// Each holder sets a mark on the user's private folder, which says its process and descriptor. A
// newcomer opens that through /proc. So it needs no help from a holder, which may be stopped, and
// the kernel keeps other users out.
class JointSegment {
 public:
  // If nobody has it, it is made of `bytes` of zeros, with holes. Null where nothing can be shared.
  static std::unique_ptr<JointSegment> join(std::uint64_t key, std::uint64_t bytes,
                                            std::uint32_t sharer);

  int descriptor() const { return segment_.get(); }
  std::uint64_t bytes() const;
  std::uint64_t allocated_bytes() const;
  // Fills its holes. The wishes count only if it was made here.
  void allocate(std::optional<int> node, HugePages huge_pages) const;

 private:
  bool is_made_here_ = false;
  UnforkedDescriptor segment_;
  UnforkedDescriptor folder_;  // has the mark
};

}  // namespace stoker
