// Which boxes make a batch or a pool, and which regions of the parts a pool holds for them.
#pragma once

#include <map>
#include "common/plan/parts.hpp"
#include "common/plan/sample_order.hpp"

namespace stoker {

// A box of a part, around some of a pool's samples.
struct Region {
  std::uint64_t part = 0;
  Shape origin;
  Shape extent;
  std::uint64_t samples = 0;
  std::uint64_t place = 0;  // in the pool, counted as its extent is
};

// As SampleOrder, for a plan that has `patch` and pools. A pool holds the regions that save most
// and fit. Its other samples are read by themselves.
class PatchOrder {
 public:
  // By part, and then by where the corners lie.
  using Regions = std::map<std::pair<std::uint64_t, std::uint64_t>, Region>;

  // The arguments must outlive this. `beat` is called often in long work.
  PatchOrder(const Plan& plan, const SampleMap& samples, const Parts& parts,
             std::function<void()> beat)
      : beat_(std::move(beat)),
        plan_(plan),
        samples_(samples),
        parts_(parts),
        corners_(*plan.patch, parts, plan.seed, samples.centres()) {}

  const BatchOrder& batch(std::uint64_t number);
  const Regions& pool(std::uint64_t number) { return known_pool(number).regions; }
  // Null if the pool doesn't hold that box.
  const Region* region_holding(std::uint64_t pool_number, std::uint64_t part, const Shape& corner);

 private:
  // Draws in one region. `turn` counts the draws of all earlier regions and runs.
  struct Draws {
    std::uint64_t turn = 0;
    std::uint64_t first = 0;
    std::uint64_t count = 0;
  };
  struct KnownPool {
    std::optional<std::uint64_t> number;
    std::vector<std::uint64_t> rows;
    Regions regions;
  };

  std::uint64_t region_number(std::uint64_t part, const Shape& corner) const;
  // How many boxes from `row` on are sure to be in the region of `corner`, which is its own.
  std::uint64_t boxes_in_region(std::uint64_t part, std::uint64_t row, const Shape& corner) const;
  void lay_out_pass(std::uint64_t pass);
  void list_rows(const Positions& held, std::vector<std::uint64_t>& rows);
  const KnownPool& known_pool(std::uint64_t number);
  void add_boxes(std::span<const std::uint64_t> rows, std::uint64_t pass, Regions& regions);
  void widen_for_next_pool(const Positions& held, std::uint64_t next_samples, Regions& regions);
  void keep_what_fits(Regions& regions) const;

  std::function<void()> beat_;
  const Plan& plan_;
  const SampleMap& samples_;
  const Parts& parts_;
  Corners corners_;
  std::optional<std::uint64_t> line_pass_;
  std::vector<Draws> draws_;
  std::vector<Block> line_;  // of turns
  std::array<KnownPool, PoolPlan::kSlots> pools_;
  BatchOrder batch_;
};

}  // namespace stoker
