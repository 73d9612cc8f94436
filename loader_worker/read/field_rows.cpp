#include "loader_worker/read/field_rows.hpp"

#include <fmt/format.h>

namespace stoker {

std::uint64_t FieldRows::own_row(std::uint64_t row, const Parts& parts) const {
  switch (plan.holding.grain) {
    case Grain::kRow: return row;
    case Grain::kPart: return parts.holding(row);
    case Grain::kHome: return parts.home(parts.holding(row));
    case Grain::kStream: break;
  }
  return 0;
}

std::uint64_t FieldRows::start_by_array(std::uint64_t row) const {
  const Source& source = catalog_->source_at(plan.surveyed, row);
  std::uint64_t values = row - source.first_row;
  for (const std::uint64_t extent : catalog_->row_shape_of(source)) values *= extent;
  return source.first_value + values;
}

void FieldRows::find_shape(std::uint64_t row, Shape& shape) const {
  shape = plan.row;
  const Form form = plan.holding.form;
  if (form == Form::kByArray)
    std::ranges::copy(catalog_->row_shape_of(catalog_->source_at(plan.surveyed, row)),
                      shape.begin());
  if (form == Form::kOffsets || form == Form::kHeap)
    shape.front() = starts_[row + 1] - starts_[row];
}

std::pair<std::string, std::uint64_t> FieldRows::describe(std::uint64_t row) const {
  if (catalog_->sources_of(plan.surveyed).empty())
    return {fmt::format(R"(field "{}")", plan.name), row};
  if (plan.holding.form != Form::kOffsets && plan.holding.form != Form::kSparse) {
    const Source& source = catalog_->source_at(plan.surveyed, row);
    return {catalog_->describe(source), source.stored_row(row)};
  }
  return {
      catalog_->describe(catalog_->source_at(plan.surveyed, starts_[row])),
      row - last_up_to(catalog_->parts_of(plan.surveyed), &ArrayRows::first_row, row)->first_row};
}

}  // namespace stoker
