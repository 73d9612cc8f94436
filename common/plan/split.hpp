// Which rows `split` keeps.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "common/plan/permutation.hpp"
#include "common/row_set.hpp"
#include "common/spec/sample_spec.hpp"

namespace stoker {

// Is shown each row once, in order. Splitting by rows is splitting within one group of everything.
class Split {
 public:
  // Groups are numbered in the order of their first rows. Both arguments must outlive this.
  Split(const SampleSpec& spec, std::span<const std::uint64_t> group_sizes);

  // Adds to `kept` those of `rows` that are in the split.
  void keep(RowRange rows, std::uint64_t group, RowSet::Builder& kept);

 private:
  // Which of a number of things are kept: those whose turns have certain places in a shuffle.
  struct Cut {
    std::uint64_t number = 0;
    std::uint64_t total = 0;
    std::vector<RowRange> places;
    std::optional<Permutation> shuffle;

    // A bit for each of the 64 turns from `first`.
    std::uint64_t decide(std::uint64_t first) const;
  };
  struct Progress {
    std::uint64_t turn = 0;
    std::uint64_t decisions = 0;  // for the 64 turns among which that one is
  };

  const Cut& cut_of(std::uint64_t number, std::uint64_t total);
  void keep_shuffled(RowRange rows, std::uint64_t group, RowSet::Builder& kept);

  const SampleSpec& spec_;
  std::span<const std::uint64_t> group_sizes_;
  Cut last_cut_;
  std::vector<std::uint64_t> kept_groups_;  // as bits, if whole groups are split
  std::vector<Progress> progress_;          // of each group, otherwise
};

}  // namespace stoker
