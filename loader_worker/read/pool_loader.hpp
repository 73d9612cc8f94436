#pragma once

#include <array>

#include "common/shm/work.hpp"
#include "loader_worker/read/carry_over.hpp"
#include "loader_worker/read/pools.hpp"

namespace stoker {

// Fills the cache and the pools.
class PoolLoader {
 public:
  // The arguments must outlive this.
  PoolLoader(const Plan& plan, const Catalog& catalog, const SampleMap& samples, const Parts& parts,
             Pools& pools, FieldReader& reader, Pulse& pulse)
      : plan_(plan),
        catalog_(catalog),
        samples_(samples),
        parts_(parts),
        pools_(pools),
        reader_(reader),
        pulse_(pulse) {}

  void load_cache(const Work& work);
  void load_pool(const Work& work);
  // Copies what the previous pool holds for this one, which its other loads then leave out.
  void carry_over(const Work& work);

 private:
  // What the pool before holds for one.
  struct Carried {
    std::uint64_t pool = 0;
    std::vector<RowRun> runs;
    std::uint64_t first_place = 0;  // in the pool before

    std::uint64_t places() const { return runs.empty() ? 0 : runs.back().end_place(); }
  };

  void load_cached(const FieldRows& field, std::byte* target, Share share, std::size_t turn,
                   std::vector<RowRun>& runs);
  void load_regions(const FieldRows& field, const Work& work, Share share);
  void carry_rows_over(const FieldPlan& field, std::uint64_t pool, const Carried& carried);
  void carry_region_over(const FieldPlan& field, std::uint64_t pool, const Region& from,
                         const Region& to);
  const Carried& carried_into(std::uint64_t pool);
  // Those of the previous pool's regions that take in this one's of the same key.
  PatchOrder::Regions regions_carried_into(std::uint64_t pool);

  const Plan& plan_;
  const Catalog& catalog_;
  const SampleMap& samples_;
  const Parts& parts_;
  Pools& pools_;
  FieldReader& reader_;
  Pulse& pulse_;
  std::vector<RowRun> runs_;
  // By pool. Finding one displaces the order's own notes of a pool.
  std::array<Carried, 2> carried_;
  std::pair<std::uint64_t, PatchOrder::Regions> carried_regions_;
};

}  // namespace stoker
