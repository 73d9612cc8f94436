#include "loader_worker/read/field_reader.hpp"

namespace stoker {
namespace {

// Calls `visit` with each of a layout's axes that is one of a row's, and its place there, from a
// row's last to its first.
void for_row_axes_inwards_out(const Layout& layout, const auto& visit) {
  std::size_t place = layout.rank - (layout.part_axis ? 2 : 1);
  for (std::uint32_t turn = 0; turn < layout.rank; ++turn) {
    const std::uint32_t axis = layout.is_column_major ? turn : layout.rank - 1 - turn;
    if (layout.is_row_axis(axis)) visit(axis, --place);
  }
}

}  // namespace

void FieldReader::begin() {
  rows_.begin();
  boxes_.begin();
  heap_.begin();
  flat_runs_.clear();
}

void FieldReader::finish() {
  boxes_.finish();
  heap_.finish();
  rows_.finish();
}

FieldReader::Layer FieldReader::layer_of(const FieldPlan& field, std::size_t number) {
  const std::vector<std::uint32_t>& layers = field.holding.layers;
  const std::uint64_t bytes = dtype_size(field.held);
  if (layers.empty()) return {field.surveyed, field.held, 0, bytes};
  return {layers[number], field.held, number * bytes, layers.size() * bytes};
}

void FieldReader::add_rows(const FieldRows& field, HeldRows target, std::span<const RowRun> runs,
                           Share share, bool streaming) {
  const Holding& holding = field.plan.holding;
  if (field.unit_bytes() == 0 || runs.empty()) return;
  if (holding.form == Form::kOffsets || holding.form == Form::kSparse)
    return add_lists(field, target, runs, share, streaming);
  if (holding.form == Form::kEven && holding.layers.empty() && !holding.has_part_axis)
    return rows_.add(
        {field.plan.surveyed, field.plan.held, target.values, streaming, target.row_stride}, runs,
        share);
  for (std::size_t number = 0; number < std::max<std::size_t>(holding.layers.size(), 1); ++number) {
    const Layer layer = layer_of(field.plan, number);
    if (holding.form == Form::kHeap) {
      add_from_heap(field, layer, target.values, runs, share);
      continue;
    }
    for (const RowRun& run : runs)
      add_as_boxes(layer, {run.first_row, run.end_row()},
                   target.values + run.place * field.unit_bytes(), share);
  }
}

void FieldReader::add_lists(const FieldRows& field, HeldRows target, std::span<const RowRun> runs,
                            Share share, bool streaming) {
  const FieldPlan& plan = field.plan;
  std::vector<RowRun>& flat = flat_runs_.emplace_back();
  for (const RowRun& run : runs) {
    if (const std::uint64_t units = field.units(run.first_row, run.end_row()); units > 0)
      flat.push_back({field.start(run.first_row), units, run.place});
  }
  if (plan.holding.layers.empty())
    rows_.add({plan.surveyed, plan.held, target.values, streaming}, flat, share);
  if (plan.holding.form == Form::kSparse)
    rows_.add({plan.holding.places_field, plan.holding.places_dtype, target.places, streaming},
              flat, share);
  for (std::size_t number = 0; number < plan.holding.layers.size(); ++number) {
    for (const RowRun& run : flat)
      add_as_boxes(layer_of(plan, number), {run.first_row, run.end_row()},
                   target.values + run.place * field.unit_bytes(), share);
  }
}

void FieldReader::add_from_heap(const FieldRows& field, const Layer& layer, std::byte* target,
                                std::span<const RowRun> runs, Share share) {
  const std::span<const std::uint64_t> starts = catalog_.starts_of(layer.field);
  const std::span<const std::uint64_t> objects = catalog_.objects_of(layer.field);
  const std::uint64_t units =
      runs.back().place + field.units(runs.back().first_row, runs.back().end_row());
  for (const RowRun& run : runs) {
    // A share has the rows that start within its units.
    const auto first_row_of = [&](std::uint32_t part) {
      if (part == 0 || part == share.parts) return part == 0 ? run.first_row : run.end_row();
      const std::uint64_t place = std::max(share_start(units, part, share.parts), run.place);
      const auto own = starts.subspan(run.first_row, run.rows);
      return run.first_row +
             (std::ranges::lower_bound(own, own.front() + (place - run.place)) - own.begin());
    };
    const std::uint64_t end = first_row_of(share.part + 1);
    for (std::uint64_t row = first_row_of(share.part); row < end; ++row) {
      heap_.add({&catalog_.source_at(layer.field, row), objects[row], row,
                 starts[row + 1] - starts[row], layer.dtype,
                 target + (run.place + starts[row] - starts[run.first_row]) * field.unit_bytes() +
                     layer.offset,
                 layer.value_stride});
    }
  }
}

void FieldReader::add_as_boxes(const Layer& layer, RowRange rows, std::byte* target, Share share) {
  for (const Source* source = &catalog_.source_at(layer.field, rows.first); rows.size() > 0;
       ++source) {
    const Layout& layout = catalog_.layout_of(*source);
    Box box;
    BoxTarget to{
        .dtype = layer.dtype, .corner = target + layer.offset, .value_stride = layer.value_stride};
    std::uint64_t stride = layout.element.values * layer.value_stride;
    for_row_axes_inwards_out(layout, [&](std::uint32_t axis, std::size_t /*place*/) {
      box.origin[axis] = 0;
      box.extent[axis] = layout.dims[axis];
      to.strides[axis] = std::exchange(stride, stride * layout.row_extent(axis));
    });
    const std::uint64_t count = std::min(rows.end, source->end_row()) - rows.first;
    const std::uint64_t first = source->stored_row(rows.first);
    add_source_boxes(*source, {first, first + count}, box, to, stride, share);
    rows.first += count;
    target += count * stride;
  }
}

void FieldReader::add_box(const FieldRows& field, std::uint64_t row, const RowBox& box,
                          std::byte* target, Share share, bool streaming) {
  const Holding& holding = field.plan.holding;
  for (std::size_t number = 0; number < std::max<std::size_t>(holding.layers.size(), 1); ++number) {
    const Layer layer = layer_of(field.plan, number);
    const Source& source = catalog_.source_at(layer.field, row);
    const Layout& layout = catalog_.layout_of(source);
    Box stored;
    BoxTarget to{.dtype = layer.dtype,
                 .corner = target + layer.offset,
                 .value_stride = layer.value_stride,
                 .streaming = streaming};
    std::uint64_t stride = layout.element.values * layer.value_stride;
    for_row_axes_inwards_out(layout, [&](std::uint32_t axis, std::size_t place) {
      const bool is_picked = layout.picked > 0 && axis == layout.picked_axis;
      stored.origin[axis] = box.origin[place];
      stored.extent[axis] = is_picked ? layout.dims[axis] : box.extent[place];
      to.strides[axis] = std::exchange(stride, stride * box.target_shape[place]);
    });
    add_source_boxes(source, {source.stored_row(row), source.stored_row(row) + 1}, stored, to,
                     stride, share);
  }
}

void FieldReader::add_source_boxes(const Source& source, RowRange rows, Box box, BoxTarget target,
                                   std::uint64_t row_stride, Share share) {
  const Layout& layout = catalog_.layout_of(source);
  const std::uint64_t earlier_values = source.first_value > 0
                                           ? source.first_value
                                           : source.first_row * (row_stride / target.value_stride);
  const std::uint64_t earlier_turns =
      earlier_values * dtype_size(target.dtype) / BoxReader::kTurnBytes;
  const std::uint64_t rows_in_part = source.stored_rows;
  target.strides[layout.axis] = row_stride;
  // The end of one part, whole ones, and the start of another.
  while (rows.size() > 0) {
    const std::uint64_t first = rows.first % rows_in_part;
    const std::uint64_t parts =
        first == 0 ? std::max<std::uint64_t>(rows.size() / rows_in_part, 1) : 1;
    box.origin[layout.axis] = first;
    box.extent[layout.axis] = std::min(rows.size(), rows_in_part - first);
    if (const auto axis = layout.part_axis) {
      box.origin[*axis] = rows.first / rows_in_part;
      box.extent[*axis] = parts;
      target.strides[*axis] = rows_in_part * row_stride;
    }
    boxes_.add(source, box, target, share, earlier_turns);
    rows.first += parts * box.extent[layout.axis];
    target.corner += parts * box.extent[layout.axis] * row_stride;
  }
}

}  // namespace stoker
