#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "common/plan/permutation.hpp"
#include "loader_worker/format/hdf5/handle.hpp"

namespace stoker {

// Goes through a dataset in C order, and selects each slab in it and in its copy.
class Slabs {
 public:
  // With `destinations`, rows move.
  Slabs(Handle source_space, Handle target_space, std::optional<Permutation> destinations);

  // Selects the next elements, at least one and at most `most`. False after the last.
  bool advance(std::uint64_t most);

  std::uint64_t count() const { return count_; }
  hid_t in_source() const { return source_.get(); }
  hid_t in_target() const { return target_.get(); }
  hid_t in_memory() const { return memory_.get(); }

 private:
  void select_in_target(std::vector<hsize_t> origin, const std::vector<hsize_t>& extent);

  Handle source_;
  Handle target_;
  Handle memory_;
  std::optional<Permutation> destinations_;
  std::vector<hsize_t> dims_;
  std::uint64_t total_;
  std::uint64_t first_ = 0;
  std::uint64_t count_ = 0;
};

}  // namespace stoker
