#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include <deque>
#include "common/plan/sample_order.hpp"
#include "common/shm/segment.hpp"
#include "common/shm/work.hpp"
#include "loader_worker/read/pools.hpp"
#include "loader_worker/read/row_reader.hpp"
#include "loader_worker/steps/cut_mapper.hpp"
#include "loader_worker/steps/value_mapper.hpp"

namespace stoker {

// Fills buffers of the ring, from the files and the pools.
class BatchFiller {
 public:
  BatchFiller(const Plan& plan, const Catalog& catalog, const SampleMap& samples,
              const Parts& parts, Pools& pools, FieldReader& reader, int ring_segment,
              Pulse& pulse);

  void fill(const Work& work);
  void take(const Work& work);

 private:
  // One whose samples are whole rows of one shape.
  struct Field {
    const FieldPlan& plan;
    ValueMapper mapper;
    bool streaming;
    std::vector<RowRun> runs;
    // If it is read by row and not a copy, it is mapped as it is read, or else staged.
    RowSink sink;
    std::uint64_t staging_offset;
  };

  std::byte* buffer_of(const Work& work) const {
    return ring_.bytes().data() + work.buffer * plan_.buffer_bytes;
  }
  void fill_plain(std::byte* buffer, const BatchOrder& batch, RowRange samples);
  void fill_cut(std::deque<CutMapper>& fields, std::byte* buffer, const BatchOrder& batch,
                RowRange samples, bool is_taken);
  std::deque<CutMapper>& all_as_cuts();
  void gather_records(std::span<const std::uint64_t> rows);
  void read_by_row(std::span<const std::uint64_t> rows);
  static void map_as_read(Field& field, const ValuesInPlace& read);
  static void list_runs(Field& field, std::span<const std::uint64_t> rows);
  // `places` are rows of `pool`, once `base` is taken off.
  void gather(Field& field, const std::byte* pool, std::span<const std::uint64_t> places,
              std::uint64_t base);

  const Plan& plan_;
  const Catalog& catalog_;
  const SampleMap& samples_;
  Pools& pools_;
  FieldReader& reader_;
  Pulse& pulse_;
  Mapping ring_;
  CutScratch scratch_;
  SampleGeometry geometry_;
  Staging cut_staging_;
  CutFinder::Means means_{geometry_, pools_, reader_, cut_staging_};
  AlignedBuffer staging_;
  std::uint64_t staging_bytes_ = 0;  // for all that is read by row
  std::uint64_t record_bytes_ = 0;
  std::deque<Field> fields_;
  std::deque<CutMapper> cut_fields_;   // the others
  std::deque<CutMapper> all_as_cuts_;  // for samples that may be in no pool
  std::vector<std::uint64_t> places_;
};

}  // namespace stoker
