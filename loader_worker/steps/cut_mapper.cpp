#include "loader_worker/steps/cut_mapper.hpp"

#include <fmt/format.h>
#include <cstring>
#include "common/error.hpp"
#include "common/text.hpp"
#include "loader_worker/steps/gather.hpp"
#include "loader_worker/values/lists.hpp"
#include "loader_worker/values/streaming_copy.hpp"

namespace stoker {
namespace {

// Each cut starts with a miss in every cache. Within a long one, the processor sees for itself.
constexpr std::size_t kCutsAhead = 6;
constexpr std::uint64_t kMostForeseenBytes = 1024;

void foresee(const Cut& cut, std::uint64_t bytes) {
  for (std::uint64_t at = 0; cut.held && at < bytes + 63; at += 64)
    __builtin_prefetch(cut.held.values + at);
  asm volatile("");  // GCC drops the calls of a function that only prefetches
}

// Only for rows that are written once, and in long runs.
bool streams_rows(const Plan& plan, const FieldPlan& field) {
  constexpr std::uint64_t kLeastRowBytes = 64 * kKiB;
  return plan.buffer_bytes >= kLeastStreamedBufferBytes && field.row_bytes() >= kLeastRowBytes &&
         !field.where && !field.padding.repeats_edge;
}

}  // namespace

CutMapper::CutMapper(const Plan& plan, const FieldPlan& field, const Catalog& catalog,
                     const CutFinder::Means& means, CutScratch& scratch)
    : field_(field),
      catalog_(catalog),
      geometry_(means.geometry),
      pools_(means.pools),
      scratch_(scratch),
      finder_(field, catalog, means),
      mapper_(field, catalog, scratch.steps),
      padder_(field, streams_rows(plan, field)),
      is_untouched_(field.is_copy() && !field.refuses_missing && !field.where),
      streaming_(plan.buffer_bytes >= kLeastStreamedBufferBytes),
      streams_rows_(streams_rows(plan, field)),
      can_gather_(is_untouched_ && field.holding.form == Form::kEven &&
                  field.holding.grain == Grain::kRow && field.padding.axes == 0 &&
                  field.selection.step == 1 && field.access != Access::kByRow &&
                  field.row_bytes() > 0),
      can_gather_lists_(is_untouched_ && finder_.rows.is_one_list() &&
                        field.access == Access::kCached && padder_.fills_with_zeros()) {
  if (field.where) validity_.emplace(plan.fields[*field.where], catalog, means);
  if (field.info) facts_.emplace(field, catalog, geometry_);
}

void CutMapper::begin(std::byte* buffer, bool is_taken) {
  target_ = buffer + field_.buffer_offset;
  room_ = field_.room;
  if (field_.is_ragged()) {
    auto* said = reinterpret_cast<std::uint64_t*>(buffer + field_.room_offset);
    for (std::size_t axis = 0; axis < room_.size(); ++axis) {
      if ((field_.padding.axes >> axis & 1) != 0) room_[axis] = is_taken ? said[axis] : 0;
    }
    geometry_.find_room(facts_ ? facts_->subject() : finder_.rows, room_);
    std::ranges::copy(room_, said);
  }
  if (facts_) {
    delivered_room_ = field_.is_ragged() ? field_.shape_in(room_) : field_.shape;
  } else {
    find_delivered(room_, delivered_room_);
  }
  row_bytes_ = count_of(delivered_room_) * dtype_size(field_.dtype);
  mapper_.begin(target_, {});
  gathers_ = (can_gather_ || can_gather_lists_) && !is_taken && pools_.is_cache_ready;
  finder_.clear();
  if (validity_) validity_->clear();
}

void CutMapper::find_delivered(Extents box, Shape& shape) const {
  shape.assign(box.begin(), box.begin() + std::ssize(room_));
  if (field_.steps.has_any<Columns>())
    shape[shape.size() - 1 - *field_.channel_axis] = field_.channels.count;
  if (const auto& one_hot = field_.steps.get<OneHot>()) shape.push_back(one_hot->classes);
}

std::uint64_t CutMapper::channel_stride_in(Extents shape) const {
  return field_.channel_axis ? count_of(shape.first(room_.size()).last(*field_.channel_axis)) : 1;
}

void CutMapper::add_sample(const BatchOrder& batch, std::size_t sample) {
  if (field_.product == Product::kHasMissing) target_[sample] = std::byte{0};
  if (gathers_ && geometry_.start_of_whole(field_.selection, sample)) return;
  if (!facts_) finder_.add_sample(batch, sample);
  if (validity_) validity_->follow(batch, finder_.cuts());
}

void CutMapper::gather_whole_windows(const BatchOrder& batch, RowRange samples, Pulse& pulse) {
  const std::byte* memory = pools_.rows_of(field_, 0);
  bool has_any = false;
  // Any other sample gets the first bytes, and is then written over.
  windows_.assign(samples.size(), 0);
  for (std::size_t sample = samples.first; sample < samples.end; ++sample) {
    const auto start = geometry_.start_of_whole(field_.selection, sample);
    if (!start) continue;
    has_any = true;
    windows_[sample - samples.first] =
        field_.access == Access::kCached
            ? (*start - field_.cached_rows.first) * row_bytes_
            : pools_.find_row(finder_.rows, *start, batch, sample).values - memory;
  }
  if (!has_any) return;
  const std::uint64_t bytes = field_.stored_sample_bytes();
  pulse.step(samples.size() * bytes);
  gather_items({memory, 1, bytes, streaming_}, windows_, target_ + samples.first * bytes);
}

void CutMapper::gather_whole_lists(const BatchOrder& batch, RowRange samples, Pulse& pulse) {
  const FieldRows& rows = finder_.rows;
  const std::uint64_t first_held = rows.start(field_.cached_rows.first);
  lists_.clear();
  for (std::size_t sample = samples.first; sample < samples.end; ++sample) {
    const RowRange list = rows.list_of(batch.rows[sample]);
    lists_.push_back({list.first - first_held, list.end - first_held});
  }
  const std::size_t together = divide_up(kMiB, std::max<std::uint64_t>(row_bytes_, 1));
  for (std::size_t first = 0; row_bytes_ > 0 && first < lists_.size(); first += together) {
    pulse.step(together * row_bytes_);
    gather_lists({pools_.rows_of(field_, 0), rows.unit_bytes(), room_.front(), streaming_},
                 std::span(lists_).subspan(first, std::min(together, lists_.size() - first)),
                 target_ + (samples.first + first) * row_bytes_);
  }
}

void CutMapper::request() {
  const auto place = [this](const Cut& cut) { return target_of(cut); };
  finder_.request(room_, place, streams_rows_);
  if (validity_) validity_->request(room_, place);
}

void CutMapper::map(const BatchOrder& batch, RowRange samples, Pulse& pulse) {
  for (std::uint64_t sample = samples.first; facts_ && sample < samples.end; ++sample) {
    const std::span<const std::byte> facts = facts_->of(sample, room_);
    if (is_untouched_) {
      std::ranges::copy(facts, target_ + sample * row_bytes_);
      continue;
    }
    mapper_.map_cut({facts.data(), 1, facts.size() / dtype_size(field_.held),
                     field_.channels.stride, batch.rows[sample]},
                    target_ + sample * row_bytes_);
  }
  if (gathers_ && can_gather_) gather_whole_windows(batch, samples, pulse);
  if (gathers_ && can_gather_lists_) gather_whole_lists(batch, samples, pulse);
  const std::span<const Cut> cuts = finder_.cuts();
  const std::size_t cuts_in_step =
      divide_up(kMiB, std::max<std::uint64_t>(field_.stored_sample_bytes(), 1));
  const std::uint64_t foreseen_bytes = std::min(field_.stored_sample_bytes(), kMostForeseenBytes);
  for (std::size_t index = 0, next_step = 0; index < cuts.size(); ++index) {
    const StepRun& steps = cuts[index].steps;
    std::byte* target = target_of(cuts[index]);
    if (index + kCutsAhead < cuts.size()) foresee(cuts[index + kCutsAhead], foreseen_bytes);
    if (index == next_step) {
      pulse.step(cuts_in_step * field_.stored_sample_bytes());
      next_step += cuts_in_step;
    }
    if (steps.kind == StepRun::Kind::kPadding) {
      padder_.fill(target, steps.steps * row_bytes_);
      continue;
    }
    map_row(index, target);
    for (std::uint64_t step = 1; steps.kind == StepRun::Kind::kEdge && step < steps.steps; ++step)
      std::memcpy(target + step * row_bytes_, target, row_bytes_);
  }
  finder_.clear();
  if (validity_) validity_->clear();
}

void CutMapper::map_row(std::size_t index, std::byte* target) {
  Cut cut = finder_.cuts()[index];
  if (field_.holding.form == Form::kSparse) {
    cut.held.values = make_row_dense(cut);
    if (is_untouched_ && field_.padding.axes == 0)
      return copy_bytes(target, cut.held.values, row_bytes_, {streaming_});
  }
  if (field_.padding.axes == 0 && !validity_) {
    const std::uint64_t rows = cut.steps.kind == StepRun::Kind::kReal ? cut.steps.steps : 1;
    if (cut.held && is_untouched_) std::memcpy(target, cut.held.values, rows * row_bytes_);
    if (cut.held && !is_untouched_)
      mapper_.map_cut(
          {cut.held.values, rows, field_.row_values, field_.channels.stride, cut.own_row}, target);
    return;
  }
  geometry_.find_shapes(finder_.rows, cut.steps.row, cut.own_row, shapes_);
  const Extents real = shapes_.real;
  const std::uint64_t item_bytes = dtype_size(field_.dtype);
  find_delivered(real, delivered_);
  if (cut.held && is_untouched_) {
    const std::byte* values = finder_.view(cut, shapes_, array_);
    copy_box(target, delivered_room_, values, array_, delivered_, item_bytes, streams_rows_);
  } else if (cut.held) {
    const std::byte* values = finder_.view(cut, shapes_, array_);
    if (!is_one_run(real, array_)) {
      std::byte* compact =
          scratch_.compact.reserve(count_of(real) * dtype_size(field_.held)).data();
      copy_box(compact, real, values, array_, real, dtype_size(field_.held));
      values = compact;
    }
    const std::uint64_t bytes = count_of(delivered_) * item_bytes;
    std::byte* mapped = !delivers_values() || is_one_run(delivered_, delivered_room_)
                            ? target
                            : scratch_.mapped.reserve(bytes).data();
    CutRows rows{values, 1, count_of(real), channel_stride_in(real), cut.own_row};
    if (validity_) rows.valid = find_validity(validity_->cuts()[index]);
    if (validity_ && delivers_values() && bytes > 0) padder_.fill(mapped, bytes);
    mapper_.map_cut(rows, mapped);
    if (mapped != target)
      copy_box(target, delivered_room_, mapped, delivered_, delivered_, item_bytes);
  }
  if (delivers_values()) padder_.pad(target, delivered_room_, delivered_, item_bytes);
}

std::byte* CutMapper::make_row_dense(const Cut& cut) {
  const std::uint64_t value_bytes = dtype_size(field_.held);
  const SparseRow row{field_.held, field_.holding.places_dtype, cut.held.values, cut.held.places,
                      finder_.rows.units(cut.own_row, cut.own_row + 1)};
  std::byte* place = scratch_.dense.reserve(field_.row_bytes() + 1).data();
  std::uint64_t width = field_.row_values;
  std::span<const Pick> picks;
  if (row.entries > 0) {
    const Source& source = catalog_.source_at(field_.surveyed, finder_.rows.start(cut.own_row));
    width = catalog_.row_shape_of(source).front();
    picks = catalog_.picks_of(source);
  }
  std::byte* stored = picks.empty() ? place : scratch_.compact.reserve(width * value_bytes).data();
  if (!make_dense(row, width, stored)) {
    const auto [subject, stored_row] = finder_.rows.describe(cut.own_row);
    throw DataError(
        fmt::format("{} is of a sparse matrix that contradicts itself: row {} has an index beyond "
                    "its {} columns. Write it again.",
                    subject, format_count(stored_row), format_count(width)));
  }
  for (const Pick& pick : picks)
    std::memcpy(place + pick.place * value_bytes, stored + pick.stored * value_bytes,
                pick.count * value_bytes);
  return place;
}

// For the row whose shapes have just been found.
std::span<const std::byte> CutMapper::find_validity(const Cut& cut) {
  const FieldPlan& mask = validity_->rows.plan;
  geometry_.find_shapes(validity_->rows, cut.steps.row, cut.own_row, validity_shapes_);
  const Shape& whole = validity_shapes_.whole;
  if (!std::equal(whole.begin(), whole.end(), shapes_.whole.begin())) {
    const auto [subject, row] = validity_->rows.describe(cut.own_row);
    throw DataError(fmt::format(
        R"({} is {} in row {}, but field "{}" is {} there. Its "where" must have its leading axes.)",
        subject, format_shape(whole), format_count(row), field_.name, format_shape(shapes_.whole)));
  }
  const Extents box = Extents(shapes_.real).first(whole.size());
  const std::uint64_t count = count_of(box);
  const std::uint64_t held_bytes = count * dtype_size(mask.held);
  const auto& columns = field_.steps.get<Columns>();
  const bool has_channels = columns && room_.size() - 1 - *field_.channel_axis < box.size();
  const std::uint64_t picked =
      has_channels ? count / columns->among.count * columns->indices.size() : 0;
  scratch_.valid.resize(held_bytes + count + picked);
  std::byte* flags = scratch_.valid.data() + held_bytes;
  const std::byte* values = validity_->view(cut, validity_shapes_, array_);
  if (!mask.holding.patch_axis &&
      !shapes_.origin.empty()) {  // it is whole, as one for all parts is
    for (std::size_t axis = 0; axis < whole.size(); ++axis)
      values +=
          shapes_.origin[axis] * count_of(Extents(whole).subspan(axis + 1)) * dtype_size(mask.held);
  }
  copy_box(scratch_.valid.data(), box, values, array_, box, dtype_size(mask.held));
  find_nonzero(mask.held, mask.gap, scratch_.valid.data(), count, flags);
  if (picked == 0) return {flags, count};
  const std::uint64_t stride = count_of(box.subspan(room_.size() - *field_.channel_axis));
  pick_columns(*columns, flags + count, flags, count / columns->among.count / stride, stride);
  return {flags + count, picked};
}

}  // namespace stoker
