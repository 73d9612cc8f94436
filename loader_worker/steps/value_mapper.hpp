#pragma once

#include <span>
#include <string>

#include "common/os/aligned_buffer.hpp"
#include "common/plan/plan.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/steps/moment_sums.hpp"
#include "loader_worker/values/convert.hpp"

namespace stoker {

// Room for one slice of samples between steps. All fields share it.
struct StepScratch {
  AlignedBuffer picked;
  AlignedBuffer converted;
};

// Carries out one field's steps: turns its samples, as they are held, into its part of a batch.
class ValueMapper {
 public:
  ValueMapper(const FieldPlan& field, const Catalog& catalog, StepScratch& scratch);

  // Samples then come in order, in slices of any size.
  void begin(std::byte* target, std::span<const std::uint64_t> rows);
  void map(const std::byte* held, std::size_t samples);
  // For samples that are already in place, as the field is a copy.
  void check(std::size_t samples);
  void end();

  // Where the next samples go.
  std::byte* target() const { return target_ + done_ * sample_bytes_; }

 private:
  const std::byte* pick_columns(const Columns& columns, const std::byte* held, std::size_t values);
  void require_present(const std::byte* values, std::size_t count) const;
  void convert(std::byte* target, const std::byte* values, std::size_t count) const;
  void encode_one_hot(const OneHot& step, const std::byte* values, std::size_t count);
  // Of value `index` of the present slice.
  [[noreturn]] void refuse(std::size_t index, const std::string& before_row,
                           const std::string& after_row) const;

  const FieldPlan& field_;
  const Catalog& catalog_;
  StepScratch& scratch_;
  std::uint64_t row_values_;  // after Columns
  std::uint64_t sample_bytes_;
  Converter converter_;
  MomentSums moments_;

  std::byte* target_ = nullptr;
  std::span<const std::uint64_t> rows_;
  std::size_t done_ = 0;
};

}  // namespace stoker
