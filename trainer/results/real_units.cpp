#include "trainer/results/real_units.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "common/error.hpp"

namespace stoker::trainer {
namespace {

// From the field's keys alone, since the data may lack the field.
std::uint64_t stride_of_channels(const FieldSpec& field, std::uint64_t channels, bool is_reshaped,
                                 bool has_window) {
  std::int64_t axis = field.channel_axis.value_or(-1);
  if (channels == 1 || axis == -1) return 1;
  const Shape shape = field.steps.get<stoker::Reshape>().value_or(Reshape{}).shape;
  const auto& steps = field.steps.get<stoker::WindowSteps>();
  const bool is_one_row = !has_window || (steps && steps->stop - steps->start == 1);
  if (axis == 0 && is_one_row) return element_count(shape) / channels;
  const bool is_windowed = has_window && field.per == Per::kRow && field.attribute.empty();
  axis += axis < 0 ? std::ssize(shape) : (is_windowed ? 1 : 0);
  if (!is_reshaped && axis >= 0 && axis < std::ssize(shape) && shape[axis] == channels) {
    return element_count({shape.begin() + axis + 1, shape.end()});
  }
  throw SpecError(fmt::format(
      R"(the "shape" of "{}" hides where its channels lie. Leave that key out if the model allows.)",
      field.name));
}

}  // namespace

bool RealUnits::differ_from(const FieldSpec& field) {
  return field.steps.has_any<stoker::Scale, stoker::Normalize>();
}

RealUnits::RealUnits(const FieldSpec& field, bool is_reshaped, bool has_window) {
  if (const auto& step = field.steps.get<stoker::Scale>()) {
    scale_ = step->scale.value_or(1);
    offset_ = step->offset.value_or(0);
  }
  if (scale_ == 0) throw SpecError(fmt::format(R"(the "scale" of "{}" is 0.)", field.name));
  if (field.awaits_statistics()) {
    throw SpecError(fmt::format(R"(the run has no statistics of "{}".)", field.name));
  }
  statistics_ = field.steps.get<stoker::Normalize>().value_or(statistics_);
  auto& [means, deviations] = statistics_;
  const std::size_t channels = std::max(means.size(), deviations.size());
  means.resize(channels, double{means.front()});
  deviations.resize(channels, double{deviations.front()});
  std::ranges::replace(deviations, 0.0, 1.0);  // as in the stream
  channel_stride_ = stride_of_channels(field, channels, is_reshaped, has_window);
}

void RealUnits::restore(std::span<double> values) const {
  const auto& [means, deviations] = statistics_;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const std::size_t channel = i / channel_stride_ % means.size();
    values[i] = (values[i] * deviations[channel] + means[channel] - offset_) / scale_;
  }
}

}  // namespace stoker::trainer
