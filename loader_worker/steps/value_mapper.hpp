#pragma once

#include <span>
#include <string>

#include "common/os/aligned_buffer.hpp"
#include "common/plan/plan.hpp"
#include "loader_worker/array/catalog.hpp"
#include "loader_worker/read/field_rows.hpp"
#include "loader_worker/steps/moment_sums.hpp"
#include "loader_worker/values/convert.hpp"

namespace stoker {

// Room for one slice of samples between steps. All fields share it.
struct StepScratch {
  AlignedBuffer picked;
  AlignedBuffer converted;
};

// Rows without padding, end to end, whose shape may be their own.
struct CutRows {
  const std::byte* values = nullptr;
  std::uint64_t rows = 1;
  std::uint64_t row_values = 0;  // before Columns
  std::uint64_t channel_stride = 1;
  std::uint64_t first_row = 0;  // the field's own, for messages
  // Unless empty, a bool for each equal share of the values that Columns leaves.
  std::span<const std::byte> valid;
};

// Keeps, of lines of `among.count` items of `bytes` each, those columns.
void pick_columns(const Columns& columns, std::byte* target, const std::byte* source,
                  std::size_t lines, std::size_t bytes);

// Carries out one field's steps: turns its samples, as they are held, into its part of a batch.
class ValueMapper {
 public:
  ValueMapper(const FieldPlan& field, const Catalog& catalog, StepScratch& scratch);

  // Samples then come in order, in slices of any size.
  void begin(std::byte* target, std::span<const std::uint64_t> rows);
  void map(const std::byte* held, std::size_t samples);
  // For samples that are already in place, as the field is a copy.
  void check(std::size_t samples);
  // In place of those two. What is not valid is left as it is. `target` is one bool, if the product
  // is whether any is missing.
  void map_cut(const CutRows& cut, std::byte* target);
  // In place of map(), and in any order: so many values of the batch's row `place`, from `first`
  // on. They may run on into later rows. Columns needs whole ones.
  void map_in_place(const std::byte* values, std::uint64_t row, std::uint64_t place,
                    std::size_t first, std::size_t count);
  void end();

  // Where the next samples go.
  std::byte* target() const { return target_ + done_ * sample_bytes_; }

 private:
  const std::byte* after_columns(const std::byte* held, std::size_t values);
  void set_channel_stride(std::uint64_t stride);
  // These work on the present slice's values from `first` on, at which `values` points.
  void map_run(const std::byte* values, std::size_t first, std::size_t count, std::byte* target);
  void require_present(const std::byte* values, std::size_t first, std::size_t count) const;
  void convert(std::byte* target, const std::byte* values, std::size_t first,
               std::size_t count) const;
  void encode_one_hot(const OneHot& step, std::byte* hot, const std::byte* values,
                      std::size_t first, std::size_t count);
  // Of value `index` of the present slice.
  [[noreturn]] void refuse(std::size_t index, const std::string& before_row,
                           const std::string& after_row) const;

  const FieldPlan& field_;
  FieldRows field_rows_;
  StepScratch& scratch_;
  std::uint64_t row_values_;  // after Columns
  std::uint64_t sample_bytes_;
  std::uint64_t channel_stride_;
  Converter converter_;
  MomentSums moments_;

  std::byte* target_ = nullptr;
  std::span<const std::uint64_t> rows_;
  std::size_t done_ = 0;
  std::uint64_t first_row_ = 0;  // of the present slice, if there are no `rows_`
};

}  // namespace stoker
