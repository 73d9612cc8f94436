#include "loader_worker/steps/value_mapper.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <cmath>
#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// `kBytes` is the size of a column's neighbouring values, or 0 for `any_bytes`.
template <std::size_t kBytes>
void pick(std::byte* target, const std::byte* source, std::size_t lines, const Columns& columns,
          std::size_t any_bytes) {
  const std::size_t bytes = kBytes == 0 ? any_bytes : kBytes;
  const std::span<const std::int64_t> indices = columns.indices;
  const std::size_t line_bytes = columns.among.count * bytes;
  for (std::size_t line = 0; line < lines; ++line, source += line_bytes) {
    for (const std::int64_t column : indices) {
      std::memcpy(target, source + column * bytes, bytes);
      target += bytes;
    }
  }
}

Conversion fuse_arithmetic(const FieldPlan& field, std::uint64_t channel_stride) {
  const Steps& steps = field.steps;
  Conversion conversion{.from = field.held,
                        .to = steps.has_any<OneHot>() ? DType::kInt64 : field.part_dtype(),
                        .gap = field.gap,
                        .channel_stride = channel_stride,
                        .rounding = field.rounding};
  if (const auto& step = steps.get<Gaps>(); step && step->treatment == Missing::kFill)
    conversion.fill = step->fill;
  if (const auto& step = steps.get<Scale>()) {
    conversion.scales = true;
    conversion.scale = step->scale.value_or(1);
    conversion.offset = step->offset.value_or(0);
  }
  if (const auto& step = steps.get<Normalize>()) {
    conversion.mean = step->mean;
    conversion.deviation = step->deviation;
  }
  return conversion;
}

std::uint64_t values_after_columns(const FieldPlan& field, std::uint64_t values) {
  const auto& columns = field.steps.get<Columns>();
  return columns ? values / columns->among.count * columns->indices.size() : values;
}

}  // namespace

void pick_columns(const Columns& columns, std::byte* target, const std::byte* source,
                  std::size_t lines, std::size_t bytes) {
  const auto pick_sized = bytes == 1   ? pick<1>
                          : bytes == 2 ? pick<2>
                          : bytes == 4 ? pick<4>
                          : bytes == 8 ? pick<8>
                                       : pick<0>;
  pick_sized(target, source, lines, columns, bytes);
}

ValueMapper::ValueMapper(const FieldPlan& field, const Catalog& catalog, StepScratch& scratch)
    : field_(field),
      field_rows_(field, catalog),
      scratch_(scratch),
      row_values_(values_after_columns(field, field.row_values)),
      sample_bytes_(field.sample_bytes()),
      channel_stride_(field.channels.stride),
      converter_(fuse_arithmetic(field, channel_stride_)) {}

void ValueMapper::begin(std::byte* target, std::span<const std::uint64_t> rows) {
  target_ = target;
  rows_ = rows;
  done_ = 0;
  if (field_.product == Product::kMoments) moments_.begin(field_.channels);
}

void ValueMapper::map(const std::byte* held, std::size_t samples) {
  const std::size_t sample_values = field_.selection.extent * row_values_;
  const std::size_t count = samples * sample_values;
  const std::byte* values = after_columns(held, count);
  if (field_.product == Product::kHasMissing) {
    const std::size_t bytes = sample_values * dtype_size(field_.held);
    for (std::size_t sample = 0; sample < samples; ++sample) {
      target()[sample] =
          static_cast<std::byte>(find_missing(field_.held, field_.gap, values + sample * bytes,
                                              sample_values) < sample_values);
    }
  } else if (field_.product == Product::kMoments) {
    std::byte* reals = scratch_.converted.reserve(count * sizeof(double)).data();
    convert(reals, values, 0, count);
    moments_.add({reinterpret_cast<const double*>(reals), count});
  } else {
    map_run(values, 0, count, target());
  }
  done_ += samples;
}

void ValueMapper::set_channel_stride(std::uint64_t stride) {
  if (std::exchange(channel_stride_, stride) == stride || field_.channels.count == 1) return;
  converter_ = Converter(fuse_arithmetic(field_, stride));
}

void ValueMapper::map_cut(const CutRows& cut, std::byte* target) {
  rows_ = {};
  first_row_ = cut.first_row;
  row_values_ = values_after_columns(field_, cut.row_values);
  const std::size_t count = cut.rows * row_values_;
  if (count == 0) return;
  set_channel_stride(cut.channel_stride);
  const std::byte* values = after_columns(cut.values, count);
  if (field_.product == Product::kMoments) {
    target = scratch_.converted.reserve(count * sizeof(double)).data();
    if (!cut.valid.empty()) std::fill_n(reinterpret_cast<double*>(target), count, NAN);
  }
  if (cut.valid.empty()) map_run(values, 0, count, target);
  for (auto end = cut.valid.begin(); end != cut.valid.end();) {
    const auto first = std::find(end, cut.valid.end(), std::byte{1});
    end = std::find(first, cut.valid.end(), std::byte{0});
    const std::size_t share = count / cut.valid.size();
    const std::size_t skipped = (first - cut.valid.begin()) * share;
    map_run(values + skipped * dtype_size(field_.held), skipped, (end - first) * share, target);
  }
  if (field_.product != Product::kMoments) return;
  moments_.set_stride(cut.channel_stride);
  moments_.add({reinterpret_cast<const double*>(target), count});
}

void ValueMapper::map_in_place(const std::byte* values, std::uint64_t row, std::uint64_t place,
                               std::size_t first, std::size_t count) {
  rows_ = {};
  first_row_ = row;
  count = values_after_columns(field_, count);
  map_run(after_columns(values, count), first, count,
          target_ + place * (sample_bytes_ / field_.selection.extent));
}

void ValueMapper::map_run(const std::byte* values, std::size_t first, std::size_t count,
                          std::byte* target) {
  if (field_.product == Product::kHasMissing) {
    *target |= static_cast<std::byte>(find_missing(field_.held, field_.gap, values, count) < count);
  } else if (field_.product == Product::kNonzero) {
    find_nonzero(field_.held, field_.gap, values, count, target + first);
  } else if (const auto& one_hot = field_.steps.get<OneHot>()) {
    require_present(values, first, count);
    encode_one_hot(*one_hot, target + first * one_hot->classes * dtype_size(field_.dtype), values,
                   first, count);
  } else {
    if (field_.product == Product::kValues) require_present(values, first, count);
    convert(target + first * dtype_size(field_.part_dtype()), values, first, count);
  }
}

void ValueMapper::check(std::size_t samples) {
  require_present(target(), 0, samples * field_.selection.extent * row_values_);
  done_ += samples;
}

void ValueMapper::end() {
  if (field_.product == Product::kMoments) moments_.write(target_);
}

const std::byte* ValueMapper::after_columns(const std::byte* held, std::size_t values) {
  const auto& columns = field_.steps.get<Columns>();
  if (!columns) return held;
  std::byte* picked = scratch_.picked.reserve(values * dtype_size(field_.held)).data();
  pick_columns(*columns, picked, held, values / columns->indices.size() / channel_stride_,
               dtype_size(field_.held) * channel_stride_);
  return picked;
}

void ValueMapper::require_present(const std::byte* values, std::size_t first,
                                  std::size_t count) const {
  const std::size_t index =
      field_.refuses_missing ? find_missing(field_.held, field_.gap, values, count) : count;
  if (index == count) return;
  if (field_.gap) {
    refuse(
        first + index, "has a gap",
        fmt::format(
            R"(. Set "missing" in field "{}" to "drop" or a number to put in its place, or to "keep" with a "dtype" that has NaN.)",
            field_.name));
  }
  refuse(first + index, "has NaN",
         fmt::format(
             R"(. Set "missing" in field "{}" to "drop", "keep" or a number to put in its place.)",
             field_.name));
}

void ValueMapper::convert(std::byte* target, const std::byte* values, std::size_t first,
                          std::size_t count) const {
  const auto misfit = converter_.convert(target, values, count, first);
  if (!misfit) return;
  refuse(first + misfit->index, "gives " + misfit->value,
         field_.steps.has_any<OneHot>()
             ? fmt::format(R"(, which is no class. "one_hot" in field "{}" needs whole numbers.)",
                           field_.name)
             : fmt::format(R"(, which doesn't fit {}. Give field "{}" a "dtype" that holds it.)",
                           dtype_name(field_.dtype), field_.name));
}

void ValueMapper::encode_one_hot(const OneHot& step, std::byte* hot, const std::byte* values,
                                 std::size_t first, std::size_t count) {
  std::byte* converted = scratch_.converted.reserve(count * sizeof(std::int64_t)).data();
  convert(converted, values, first, count);
  const auto* classes = reinterpret_cast<const std::int64_t*>(converted);
  const std::size_t bytes = dtype_size(field_.dtype);
  const std::array<std::byte, 1> stored_one{std::byte{1}};
  std::array<std::byte, 8> one{};
  promote_values(DType::kUInt8, field_.dtype, one.data(), stored_one.data(), 1);

  std::memset(hot, 0, count * step.classes * bytes);
  for (std::size_t index = 0; index < count; ++index) {
    const auto label = static_cast<std::uint64_t>(classes[index]);
    if (label >= step.classes) {
      refuse(
          first + index, fmt::format("gives class {}", classes[index]),
          fmt::format(
              R"(, but "one_hot" in field "{}" has classes 0 to {}. Raise it, or shift them with "offset".)",
              field_.name, step.classes - 1));
    }
    std::memcpy(hot + (index * step.classes + label) * bytes, one.data(), bytes);
  }
}

void ValueMapper::refuse(std::size_t index, const std::string& before_row,
                         const std::string& after_row) const {
  const Selection& selection = field_.selection;
  const std::uint64_t line = index / row_values_;
  const auto [subject, row] =
      field_rows_.describe(rows_.empty() ? first_row_ + line
                                         : selection.row(rows_[done_ + line / selection.extent],
                                                         line % selection.extent));
  throw DataError(
      fmt::format("{} {} in row {}{}", subject, before_row, format_count(row), after_row));
}

}  // namespace stoker
