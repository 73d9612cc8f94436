#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "common/os/aligned_buffer.hpp"
#include "common/plan/plan.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/values/convert.hpp"

namespace stoker {

// Turns one field's samples, as they are held, into its part of a batch.
class ValueMapper {
 public:
  ValueMapper(const Plan& plan, const FieldPlan& field, const Catalog& catalog);

  // Samples then come in order, in slices of any size.
  void begin(std::byte* target, std::span<const std::uint64_t> rows);
  void map(const std::byte* held, std::size_t samples);
  // For samples that are already in place, as the field is a copy.
  void check(std::size_t samples);
  void end();

  // Where the next samples go.
  std::byte* target() const { return target_ + done_ * field_.sample_bytes(); }

 private:
  const std::byte* pick_columns(const std::byte* held, std::size_t values);
  void require_present(const std::byte* values, std::size_t count) const;
  void convert(std::byte* target, const std::byte* values, std::size_t count) const;
  void encode_one_hot(const std::byte* values, std::size_t count);
  void add_to_moments(const std::byte* values, std::size_t count);
  // Of value `index` of the present slice.
  [[noreturn]] void refuse(std::size_t index, const std::string& before_row,
                           const std::string& after_row) const;

  const FieldPlan& field_;
  const Catalog& catalog_;
  std::uint64_t sampling_rate_;
  std::uint64_t step_values_;  // in one row, after `columns`
  Converter converter_;
  std::byte* target_ = nullptr;
  std::span<const std::uint64_t> rows_;
  std::size_t done_ = 0;
  AlignedBuffer picked_;
  AlignedBuffer converted_;
  // For each column, sums of differences from its first value, which stay small whatever the mean.
  std::vector<double> pivots_, counts_, sums_, squares_;
};

}  // namespace stoker
