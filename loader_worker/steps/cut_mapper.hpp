// Turns one field's cuts into its part of a batch: dense, mapped and padded.
#pragma once

#include "loader_worker/steps/cut_finder.hpp"
#include "loader_worker/steps/sample_facts.hpp"
#include "loader_worker/steps/value_mapper.hpp"

namespace stoker {

// Room for one row between those stages. All fields share it.
struct CutScratch {
  StepScratch steps;
  AlignedBuffer dense;
  AlignedBuffer compact;
  AlignedBuffer mapped;
  std::vector<std::byte> valid;
};

class CutMapper {
 public:
  CutMapper(const Plan& plan, const FieldPlan& field, const Catalog& catalog,
            const CutFinder::Means& means, CutScratch& scratch);

  const FieldPlan& plan() const { return field_; }

  // For the geometry's samples. If they are taken, the buffer says a ragged field's least room.
  void begin(std::byte* buffer, bool is_taken);
  // Samples come a slice at a time: added, requested, and mapped once the reader has finished.
  void add_sample(const BatchOrder& batch, std::size_t sample);
  // Whether a sample without padded steps need not be added.
  bool skips_whole_samples() const {
    return gathers_ || (facts_ && !validity_ && field_.product != Product::kHasMissing);
  }
  std::uint64_t staged_bytes() const {
    return finder_.staged_bytes() + (validity_ ? validity_->staged_bytes() : 0);
  }
  void request();
  void map(const BatchOrder& batch, RowRange samples, Pulse& pulse);
  void end() { mapper_.end(); }

 private:
  std::byte* target_of(const Cut& cut) const {
    return target_ +
           (field_.product == Product::kHasMissing
                ? cut.sample
                : (cut.sample * field_.selection.extent + cut.steps.first_step) * row_bytes_);
  }
  bool delivers_values() const {
    return field_.product == Product::kValues || field_.product == Product::kNonzero;
  }
  // What the steps make of a box of a row.
  void find_delivered(Extents box, Shape& shape) const;
  std::uint64_t channel_stride_in(Extents shape) const;
  void gather_whole_windows(const BatchOrder& batch, RowRange samples, Pulse& pulse);
  void gather_whole_lists(const BatchOrder& batch, RowRange samples, Pulse& pulse);
  void map_row(std::size_t index, std::byte* target);
  std::byte* make_row_dense(const Cut& cut);
  std::span<const std::byte> find_validity(const Cut& cut);

  const FieldPlan& field_;
  const Catalog& catalog_;
  SampleGeometry& geometry_;
  Pools& pools_;
  CutScratch& scratch_;
  CutFinder finder_;
  std::optional<CutFinder> validity_;
  std::optional<SampleFacts> facts_;
  ValueMapper mapper_;
  Padder padder_;
  bool is_untouched_;
  bool streaming_;
  bool streams_rows_;
  // Most windows touch no padding, and are gathered as plain ones are.
  bool can_gather_;
  bool can_gather_lists_;
  bool gathers_ = false;
  std::vector<std::uint64_t> windows_;  // of a slice: where each starts, in bytes
  std::vector<RowRange> lists_;

  std::byte* target_ = nullptr;
  Shape room_;
  Shape delivered_room_;
  std::uint64_t row_bytes_ = 0;
  RowShapes shapes_, validity_shapes_;
  Shape array_, delivered_;
};

}  // namespace stoker
