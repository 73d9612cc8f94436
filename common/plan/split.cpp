#include "common/plan/split.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>

#include "common/error.hpp"

namespace stoker {
namespace {

constexpr std::uint64_t kSplitPurpose = 0x5b117;

// Rounded down, but 0.29 of 100 is 29, though the product is a shade less.
std::uint64_t boundary(double fraction, std::uint64_t total) {
  return std::min(total,
                  static_cast<std::uint64_t>(fraction * static_cast<double>(total) * (1 + 1e-15)));
}

}  // namespace

std::uint64_t Split::Cut::decide(std::uint64_t first) const {
  std::array<std::uint64_t, kWordBits> block;
  const auto turns = std::span(block).first(std::min(kWordBits, total - first));
  shuffle ? shuffle->fill(first, turns) : std::iota(turns.begin(), turns.end(), first);
  std::uint64_t decisions = 0;
  for (const RowRange part : places) {
    for (std::size_t bit = 0; bit < turns.size(); ++bit)
      decisions |= static_cast<std::uint64_t>(turns[bit] - part.first < part.size()) << bit;
  }
  return decisions;
}

Split::Split(const SampleSpec& spec, std::span<const std::uint64_t> group_sizes)
    : spec_(spec), group_sizes_(group_sizes) {
  if (!spec.splits_wholes()) {
    progress_.resize(group_sizes.size());
    return;
  }
  const Cut& cut = cut_of(0, group_sizes.size());
  for (std::uint64_t group = 0; group < cut.total; group += kWordBits)
    kept_groups_.push_back(cut.decide(group));
}

const Split::Cut& Split::cut_of(std::uint64_t number, std::uint64_t total) {
  Cut& cut = last_cut_;
  if (cut.number == number && cut.total == total) return cut;
  cut.number = number;
  cut.total = total;
  cut.places.clear();
  for (const auto& [start, stop] : spec_.split)
    cut.places.push_back({boundary(start, total), boundary(stop, total)});
  if (spec_.split_seed)
    cut.shuffle.emplace(total, derive_key({kSplitPurpose, *spec_.split_seed, number}));
  return cut;
}

void Split::keep(RowRange rows, std::uint64_t group, RowSet::Builder& kept) {
  if (group >= group_sizes_.size() ||
      (!progress_.empty() && progress_[group].turn + rows.size() > group_sizes_[group])) {
    throw DataError(R"("group" changed while it was read. Open the stream once it is written.)");
  }
  if (spec_.splits_wholes()) {
    if ((kept_groups_[group / kWordBits] >> (group % kWordBits) & 1) != 0) kept.add(rows);
    return;
  }
  if (spec_.split_seed) return keep_shuffled(rows, group, kept);
  const std::uint64_t turn = progress_[group].turn;
  const auto row_at = [&](std::uint64_t place) {
    return rows.first + (std::clamp(place, turn, turn + rows.size()) - turn);
  };
  for (const RowRange part : cut_of(group, group_sizes_[group]).places)
    kept.add({row_at(part.first), row_at(part.end)});
  progress_[group].turn += rows.size();
}

void Split::keep_shuffled(RowRange rows, std::uint64_t group, RowSet::Builder& kept) {
  auto& [turn, decisions] = progress_[group];
  for (std::uint64_t row = rows.first; row < rows.end;) {
    const std::uint64_t used = turn % kWordBits;
    if (used == 0) decisions = cut_of(group, group_sizes_[group]).decide(turn);
    const std::uint64_t count = std::min(kWordBits - used, rows.end - row);
    std::uint64_t bits = decisions >> used & ~std::uint64_t{0} >> (kWordBits - count);
    while (bits != 0) {
      // The carry clears the lowest run of ones, and lands just after it.
      const std::uint64_t carried = bits + (bits & -bits);
      kept.add({row + std::countr_zero(bits), row + std::countr_zero(carried)});
      bits &= carried;
    }
    row += count;
    turn += count;
  }
}

}  // namespace stoker
