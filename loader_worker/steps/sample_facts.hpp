// Works out the values of an `info` field.
#pragma once

#include "loader_worker/steps/sample_geometry.hpp"

namespace stoker {

class SampleFacts {
 public:
  SampleFacts(const FieldPlan& field, const Catalog& catalog, SampleGeometry& geometry);

  // Those of one sample, as they are held, until the next call. `room` is the batch's, of a mask.
  std::span<const std::byte> of(std::size_t sample, const Shape& room);

  // Whose extent or mask it is.
  const FieldRows& subject() const { return *subject_; }

 private:
  void list_extents(std::size_t sample);
  void draw_mask(std::size_t sample, const Shape& room);
  // Calls `visit` with each real step and its extents along the padded axes.
  void for_each_real_step(std::size_t sample, const auto& visit);

  const FieldPlan& field_;
  SampleGeometry& geometry_;
  std::optional<FieldRows> subject_;
  RowRange axes_;
  Padder padder_;
  RowShapes shapes_;
  std::vector<std::uint64_t> numbers_;
  std::vector<std::byte> mask_;
};

}  // namespace stoker
