// The sizes of a field's rows, and their places when they lie end to end.
#pragma once

#include "common/plan/field_plan.hpp"
#include "loader_worker/array/catalog.hpp"

namespace stoker {

// Rows in memory. Only sparse ones have places.
struct HeldRows {
  std::byte* values = nullptr;
  std::byte* places = nullptr;
  std::uint64_t row_stride = 0;  // unless they lie end to end; only for loading records

  explicit operator bool() const { return values != nullptr; }
};

// Rows are the field's own. Where they are all alike, a unit is a row.
class FieldRows {
 public:
  FieldRows(const FieldPlan& field, const Catalog& catalog)
      : plan(field), catalog_(&catalog), starts_(catalog.starts_of(field.surveyed)) {}

  // For a row of the stream.
  std::uint64_t own_row(std::uint64_t row, const Parts& parts) const;

  // In units, of all rows before it.
  std::uint64_t start(std::uint64_t row) const {
    if (!starts_.empty()) return starts_[row];
    return plan.holding.form == Form::kByArray ? start_by_array(row) : row;
  }
  std::uint64_t units(std::uint64_t first, std::uint64_t end) const {
    return start(end) - start(first);
  }
  std::uint64_t unit_bytes() const {
    return plan.holding.is_packed() ? plan.holding.unit_bytes : plan.row_bytes();
  }
  std::uint64_t bytes(std::uint64_t count) const {
    return count * (unit_bytes() + plan.holding.place_bytes());
  }
  // Unit `unit` of memory that has room for `capacity`.
  HeldRows at(std::byte* memory, std::uint64_t capacity, std::uint64_t unit = 0) const {
    return {memory + unit * unit_bytes(),
            memory + capacity * unit_bytes() + unit * plan.holding.place_bytes()};
  }

  // Whether a sample is one list, whose length start() tells.
  bool is_one_list() const {
    const Form form = plan.holding.form;
    return (form == Form::kOffsets || form == Form::kHeap) && plan.holding.grain == Grain::kRow &&
           !plan.is_windowed && !plan.is_in_padded_window && plan.is_ragged() &&
           plan.padding.axes == 1;
  }
  RowRange list_of(std::uint64_t sample_row) const {
    const std::uint64_t row = plan.selection.row(sample_row);
    return {starts_[row], starts_[row + 1]};
  }

  // That start() will soon be asked about a row of the stream.
  void foresee(std::uint64_t row) const {
    if (row < starts_.size()) __builtin_prefetch(&starts_[row]);
  }

  // With a complex value's axis.
  void find_shape(std::uint64_t row, Shape& shape) const;

  // Such as `train.h5: "x"`, and the row as that array counts it.
  std::pair<std::string, std::uint64_t> describe(std::uint64_t row) const;

  const FieldPlan& plan;

 private:
  std::uint64_t start_by_array(std::uint64_t row) const;

  const Catalog* catalog_;
  std::span<const std::uint64_t> starts_;
};

}  // namespace stoker
