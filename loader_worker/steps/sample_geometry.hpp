// Which rows a sample takes of a field, and how much of each is real.
#pragma once

#include "common/plan/parts.hpp"
#include "common/plan/plan.hpp"
#include "loader_worker/read/field_rows.hpp"
#include "loader_worker/steps/pad.hpp"

namespace stoker {

// Neighbouring steps of one sample.
struct StepRun {
  enum class Kind : std::uint8_t { kReal, kEdge, kPadding };

  Kind kind = Kind::kReal;
  std::uint64_t first_step = 0;
  std::uint64_t steps = 1;
  std::uint64_t row = 0;  // the stream's, of the first; an edge has it for every step
};

// These have a complex value's axis.
struct RowShapes {
  Shape whole;
  Shape origin;  // of a patch; else empty
  Shape real;    // what is delivered of it
};

class SampleGeometry {
 public:
  // The arguments must outlive this.
  SampleGeometry(const Plan& plan, const SampleMap& samples, const Parts& parts);

  // Samples are then counted within those.
  void begin(std::uint64_t pass, std::span<const std::uint64_t> sample_rows);
  const Parts& parts() const { return parts_; }

  std::uint64_t row_of(std::size_t sample) const { return rows_[sample]; }
  bool has_no_padded_step(std::size_t sample) const {
    return start_of_whole(window_, sample).has_value();
  }
  // The stream's row at a field's first step, unless any of its steps is padding.
  std::optional<std::uint64_t> start_of_whole(const Selection& selection,
                                              std::size_t sample) const {
    const std::uint64_t before = plan_.samples.window.before;
    if (selection.row(rows_[sample]) < series_[sample].first + before ||
        selection.last_row(rows_[sample]) >= series_[sample].end + before)
      return std::nullopt;
    return selection.row(rows_[sample]) - before;
  }

  // Each result is valid until the next call.
  std::span<const StepRun> steps_of(const FieldPlan& field, std::size_t sample);
  const Shape& corner_of(std::uint64_t row);

  // Of a row of the stream, which is `own_row` to the field. Throws if it must not be cut.
  void find_shapes(const FieldRows& field, std::uint64_t row, std::uint64_t own_row,
                   RowShapes& shapes);
  // Widens `room` to hold every sample's rows.
  void find_room(const FieldRows& field, Shape& room);

 private:
  const Plan& plan_;
  const SampleMap& samples_;
  const Parts& parts_;
  Selection window_{.extent = plan_.samples.window.span()};
  std::optional<Corners> corners_;
  std::uint64_t pass_ = 0;
  std::span<const std::uint64_t> rows_;
  std::vector<RowRange> series_;  // of each
  // Every field asks about the same sample in turn.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> pass_and_row_of_corner_;
  Shape corner_;

  std::vector<StepRun> steps_;
  RowShapes shapes_;
};

}  // namespace stoker
