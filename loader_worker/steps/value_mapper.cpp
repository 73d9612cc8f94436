#include "loader_worker/steps/value_mapper.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "common/os/vector_level.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

template <std::size_t kBytes>
void pick(std::byte* target, const std::byte* source, std::size_t lines, std::size_t width,
          std::span<const std::uint64_t> columns) {
  for (std::size_t line = 0; line < lines; ++line, source += width * kBytes) {
    for (const std::uint64_t column : columns) {
      std::memcpy(target, source + column * kBytes, kBytes);
      target += kBytes;
    }
  }
}

}  // namespace

ValueMapper::ValueMapper(const Plan& plan, const FieldPlan& field, const Catalog& catalog)
    : field_(field),
      catalog_(catalog),
      sampling_rate_(plan.samples.window.sampling_rate),
      step_values_(field.row_values / std::max<std::uint64_t>(field.stored_width, 1) *
                   field.width()),
      converter_(field.conversion) {}

void ValueMapper::begin(std::byte* target, std::span<const std::uint64_t> rows) {
  target_ = target;
  rows_ = rows;
  done_ = 0;
  if (field_.product != Product::kMoments) return;
  for (std::vector<double>* sums : {&pivots_, &counts_, &sums_, &squares_})
    sums->assign(field_.width(), 0);
}

void ValueMapper::map(const std::byte* held, std::size_t samples) {
  const std::size_t sample_values = field_.steps * step_values_;
  const std::size_t count = samples * sample_values;
  const std::byte* values = field_.columns.empty() ? held : pick_columns(held, count);
  if (field_.product == Product::kHasMissing) {
    const std::size_t bytes = sample_values * dtype_size(field_.conversion.from);
    for (std::size_t sample = 0; sample < samples; ++sample) {
      target()[sample] =
          static_cast<std::byte>(find_missing(field_.conversion.from, values + sample * bytes,
                                              sample_values) < sample_values);
    }
  } else if (field_.product == Product::kMoments) {
    add_to_moments(values, count);
  } else {
    require_present(values, count);
    if (field_.one_hot > 0) {
      encode_one_hot(values, count);
    } else {
      convert(target(), values, count);
    }
  }
  done_ += samples;
}

void ValueMapper::check(std::size_t samples) {
  require_present(target(), samples * field_.steps * step_values_);
  done_ += samples;
}

void ValueMapper::end() {
  for (std::size_t column = 0; field_.product == Product::kMoments && column < field_.width();
       ++column) {
    const double shift = counts_[column] > 0 ? sums_[column] / counts_[column] : 0;
    const Moments moments{counts_[column], counts_[column] > 0 ? pivots_[column] + shift : 0,
                          std::max(squares_[column] - shift * sums_[column], 0.0)};
    std::memcpy(target_ + column * sizeof moments, &moments, sizeof moments);
  }
}

const std::byte* ValueMapper::pick_columns(const std::byte* held, std::size_t values) {
  const std::size_t bytes = dtype_size(field_.conversion.from);
  std::byte* picked = picked_.reserve(values * bytes).data();
  const auto pick_sized = bytes == 1   ? pick<1>
                          : bytes == 2 ? pick<2>
                          : bytes == 4 ? pick<4>
                                       : pick<8>;
  pick_sized(picked, held, values / field_.width(), field_.stored_width, field_.columns);
  return picked;
}

void ValueMapper::require_present(const std::byte* values, std::size_t count) const {
  const std::size_t index =
      field_.refuses_missing ? find_missing(field_.conversion.from, values, count) : count;
  if (index == count) return;
  refuse(index, "has NaN",
         fmt::format(
             R"(. Set "missing" in field "{}" to "drop", "keep" or a number to put in its place.)",
             field_.name));
}

void ValueMapper::convert(std::byte* target, const std::byte* values, std::size_t count) const {
  const auto misfit = converter_.convert(target, values, count);
  if (!misfit) return;
  refuse(misfit->index, "gives " + misfit->value,
         field_.one_hot > 0
             ? fmt::format(R"(, which is no class. "one_hot" in field "{}" needs whole numbers.)",
                           field_.name)
             : fmt::format(R"(, which doesn't fit {}. Give field "{}" a "dtype" that holds it.)",
                           dtype_name(field_.dtype), field_.name));
}

void ValueMapper::encode_one_hot(const std::byte* values, std::size_t count) {
  std::byte* converted = converted_.reserve(count * sizeof(std::int64_t)).data();
  convert(converted, values, count);
  const auto* classes = reinterpret_cast<const std::int64_t*>(converted);
  const std::size_t bytes = dtype_size(field_.dtype);
  const std::array<std::byte, 1> stored_one{std::byte{1}};
  std::array<std::byte, 8> one{};
  Converter({DType::kUInt8, field_.dtype}).convert(one.data(), stored_one.data(), 1);
  std::byte* hot = target();
  std::memset(hot, 0, count * field_.one_hot * bytes);
  for (std::size_t index = 0; index < count; ++index) {
    const auto label = static_cast<std::uint64_t>(classes[index]);
    if (label >= field_.one_hot) {
      refuse(
          index, fmt::format("gives class {}", classes[index]),
          fmt::format(
              R"(, but "one_hot" in field "{}" has classes 0 to {}. Raise it, or shift them with "offset".)",
              field_.name, field_.one_hot - 1));
    }
    std::memcpy(hot + (index * field_.one_hot + label) * bytes, one.data(), bytes);
  }
}

// Each column is summed in the order of its rows, so neither slices nor vectors show in the result.
void ValueMapper::add_to_moments(const std::byte* values, std::size_t count) {
  std::byte* converted = converted_.reserve(count * sizeof(double)).data();
  convert(converted, values, count);
  vectorised([reals = reinterpret_cast<const double*>(converted), count, width = field_.width(),
              pivots = pivots_.data(), counts = counts_.data(), sums = sums_.data(),
              squares = squares_.data()] {
    for (std::size_t line = 0; line < count; line += width) {
#pragma GCC ivdep
      for (std::size_t column = 0; column < width; ++column) {
        const double value = reals[line + column];
        const bool is_present = !std::isnan(value);
        pivots[column] = counts[column] == 0 ? value : pivots[column];
        const double difference = is_present ? value - pivots[column] : 0;
        counts[column] += is_present ? 1 : 0;
        sums[column] += difference;
        squares[column] += difference * difference;
      }
    }
  });
}

void ValueMapper::refuse(std::size_t index, const std::string& before_row,
                         const std::string& after_row) const {
  const std::uint64_t line = index / step_values_;
  const std::uint64_t row = rows_[done_ + line / field_.steps] +
                            (field_.first_step + line % field_.steps) * sampling_rate_;
  const auto sources = catalog_.sources_of(field_.surveyed);
  const Source& source = *std::ranges::upper_bound(sources, row, {}, &Source::end_row);
  throw DataError(fmt::format("{} {} in row {}{}", catalog_.describe(source), before_row,
                              format_count(row - source.first_row), after_row));
}

}  // namespace stoker
