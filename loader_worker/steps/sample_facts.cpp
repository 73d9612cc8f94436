#include "loader_worker/steps/sample_facts.hpp"

#include "common/plan/padding.hpp"

namespace stoker {

SampleFacts::SampleFacts(const FieldPlan& field, const Catalog& catalog, SampleGeometry& geometry)
    : field_(field), geometry_(geometry), padder_(FieldPlan{}) {
  if (field.subject.empty()) return;
  subject_.emplace(field.subject.front(), catalog);
  axes_ = range_of(subject_->plan.padding.axes);
}

void SampleFacts::for_each_real_step(std::size_t sample, const auto& visit) {
  for (const StepRun& run : geometry_.steps_of(subject_->plan, sample)) {
    for (std::uint64_t step = 0; run.kind == StepRun::Kind::kReal && step < run.steps; ++step) {
      if (axes_.size() > 0)
        geometry_.find_shapes(*subject_, run.row + step,
                              subject_->own_row(run.row + step, geometry_.parts()), shapes_);
      visit(run.first_step + step, Extents(shapes_.real).subspan(axes_.first, axes_.size()));
    }
  }
}

std::span<const std::byte> SampleFacts::of(std::size_t sample, const Shape& room) {
  const Parts& parts = geometry_.parts();
  const std::uint64_t row = geometry_.row_of(sample);
  switch (*field_.info) {
    case Info::kPart: numbers_ = {parts.holding(row)}; break;
    case Info::kRow: numbers_ = {row - parts.rows(parts.holding(row)).first}; break;
    case Info::kCorner: numbers_ = geometry_.corner_of(row); break;
    case Info::kExtent: list_extents(sample); break;
    case Info::kMask: draw_mask(sample, room); return mask_;
  }
  return std::as_bytes(std::span(numbers_));
}

void SampleFacts::list_extents(std::size_t sample) {
  if (subject_->is_one_list()) {
    numbers_ = {subject_->list_of(geometry_.row_of(sample)).size()};
    return;
  }
  numbers_.assign(field_.row_values, 0);
  for_each_real_step(sample, [&](std::uint64_t step, Extents extents) {
    if (extents.empty()) ++numbers_.front();
    std::ranges::copy(extents, &numbers_[step * extents.size()]);
  });
}

void SampleFacts::draw_mask(std::size_t sample, const Shape& room) {
  const Extents shape = Extents(room).subspan(axes_.first, axes_.size());
  const std::uint64_t step_values = count_of(shape);
  const bool is_all_real = shape.empty() && geometry_.has_no_padded_step(sample);
  mask_.assign(subject_->plan.selection.extent * step_values, static_cast<std::byte>(is_all_real));
  if (is_all_real) return;
  if (shape.empty()) {
    for (const StepRun& run : geometry_.steps_of(subject_->plan, sample)) {
      if (run.kind == StepRun::Kind::kReal)
        std::fill_n(&mask_[run.first_step], run.steps, std::byte{1});
    }
    return;
  }
  for_each_real_step(sample, [&](std::uint64_t step, Extents extents) {
    std::fill_n(mask_.data() + step * step_values, step_values, std::byte{1});
    padder_.pad(mask_.data() + step * step_values, shape, extents, 1);
  });
}

}  // namespace stoker
