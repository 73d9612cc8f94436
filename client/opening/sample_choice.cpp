#include "client/opening/sample_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_map>

#include "common/plan/field_plan.hpp"
#include "common/plan/sample_table.hpp"
#include "common/spec/surveyed_fields.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr const char* kStage = "choosing samples";

// One value's bytes, which are equal for equal labels.
std::uint64_t bits_of(const Batch& batch, std::size_t field, std::size_t sample) {
  const std::size_t bytes = batch.fields[field].size() / batch.size();
  std::uint64_t bits = 0;
  std::memcpy(&bits, batch.fields[field].data() + sample * bytes, bytes);
  return bits;
}

class SampleChooser {
 public:
  explicit SampleChooser(const Surveyed& stream)
      : stream_(stream),
        keys_(stream.spec.samples),
        choosing_(choosing_fields(stream.spec)),
        window_(keys_.window.value_or(Window{})) {}

  SampleChoice choose() {
    RowRanges rows = mask_and_group(listed_rows(keys_, stream_.survey.rows));
    if (rows.empty())
      throw SpecError(R"("rows" chooses no row, so there is no sample. Choose some.)");
    SampleChoice choice{split_rows(keys_, rows)};
    if (choice.rows.empty()) refuse_split(rows);
    rows = {};
    require_room(choice.rows.size() * (sizeof(RowRange) + sizeof(SampleRun)));

    const auto& file_starts = stream_.survey.file_starts;
    if (make_sample_table(choice.rows, window_, file_starts).summary.count == 0)
      refuse_window(choice.rows);
    choice.samples =
        make_sample_table(choice.rows, window_, file_starts, find_missing(choice.rows));
    if (choice.samples.summary.count == 0) {
      throw DataError(
          R"(every sample has a missing value, so "missing": "drop" leaves none. Give a number to put in their place.)");
    }
    if (choosing_.sample_by) weigh(choice);
    return choice;
  }

 private:
  FieldPlan plan_choosing(std::size_t index) const {
    FieldSpec spec = choosing_.fields[index];
    spec.steps.reset();
    FieldPlan field =
        plan_field(spec, stream_.survey, stream_.spec.fields.size() + index, std::nullopt);
    if (element_count(field.shape) == 1 && field.sample_bytes() <= sizeof(std::uint64_t))
      return field;
    throw SpecError(fmt::format(
        R"("{}" needs one number for each row, but "{}" has {}. Pick one with "columns" or "member".)",
        spec.name, spec.dataset, format_shape(field.shape)));
  }

  RowRanges mask_and_group(RowRanges listed) const {
    std::vector<FieldPlan> fields;
    if (choosing_.row_mask) fields.push_back(plan_choosing(*choosing_.row_mask));
    if (choosing_.group) fields.push_back(plan_choosing(*choosing_.group));
    if (fields.empty()) return listed;
    RowRanges rows;
    make_opening_pass(stream_, fields, listed, kStage, [&](const Batch& batch) {
      for (std::size_t sample = 0; sample < batch.size(); ++sample) {
        const auto row = static_cast<std::uint64_t>(batch.indices[sample]);
        // NaN is not true.
        if (choosing_.row_mask && !(std::abs(std::bit_cast<double>(bits_of(batch, 0, sample))) > 0))
          continue;
        append_rows(
            rows, {row, row + 1, choosing_.group ? bits_of(batch, fields.size() - 1, sample) : 0});
      }
      require_room(rows.size() * sizeof(RowRange));
    });
    return rows;
  }

  std::vector<MissingRows> find_missing(const RowRanges& rows) const {
    std::vector<FieldPlan> fields;
    std::vector<MissingRows> missing;
    for (std::uint32_t index = 0; index < stream_.spec.fields.size(); ++index) {
      const FieldSpec& spec = stream_.spec.fields[index];
      if (spec.missing != Missing::kDrop ||
          dtype_kind(stream_.survey.fields[index].dtype) != NumberKind::kFloat)
        continue;
      FieldPlan& field = fields.emplace_back(plan_field(spec, stream_.survey, index, keys_.window));
      missing.push_back({{}, std::exchange(field.first_step, 0), std::exchange(field.steps, 1)});
      field.product = Product::kHasMissing;
      field.dtype = DType::kBool;
      field.shape = {};
    }
    if (fields.empty()) return {};
    make_opening_pass(stream_, fields, rows, kStage, [&](const Batch& batch) {
      for (std::size_t field = 0; field < fields.size(); ++field) {
        for (std::size_t sample = 0; sample < batch.size(); ++sample) {
          const auto row = static_cast<std::uint64_t>(batch.indices[sample]);
          if (bits_of(batch, field, sample) != 0) append_rows(missing[field].rows, {row, row + 1});
        }
        require_room(missing[field].rows.size() * sizeof(RowRange));
      }
    });
    return missing;
  }

  // A window counts by the value at its field's first step.
  void weigh(SampleChoice& choice) const {
    const std::size_t index = *choosing_.sample_by;
    const FieldSpec& spec = choosing_.fields[index];
    const std::uint64_t lag =
        plan_field(spec, stream_.survey, stream_.spec.fields.size() + index, keys_.window)
            .first_step *
        window_.sampling_rate;
    require_room(2 * sizeof(std::uint64_t) * choice.samples.summary.count);
    RowRanges rows;
    for_each_sample(choice.samples,
                    [&](std::uint64_t row) { append_rows(rows, {row + lag, row + lag + 1}); });

    std::vector<double> weights;
    weights.reserve(choice.samples.summary.count);
    std::unordered_map<std::uint64_t, std::uint64_t> class_sizes;
    make_opening_pass(stream_, {plan_choosing(index)}, rows, kStage, [&](const Batch& batch) {
      for (std::size_t sample = 0; sample < batch.size(); ++sample) {
        const std::uint64_t bits = bits_of(batch, 0, sample);
        const double weight = weights.emplace_back(std::bit_cast<double>(bits));
        if (keys_.balance) {
          ++class_sizes[bits];
        } else if (!std::isfinite(weight) || weight < 0) {
          throw DataError(fmt::format(
              R"("{}" has the weight {} in row {}. Weights must be 0 or more; "missing" can replace NaN.)",
              spec.dataset, weight, format_count(batch.indices[sample])));
        }
      }
    });
    if (keys_.balance) {
      for (double& weight : weights)
        weight = 1 / static_cast<double>(class_sizes[std::bit_cast<std::uint64_t>(weight)]);
    }
    if (!weigh_samples(choice.samples, weights)) {
      throw DataError(fmt::format(
          R"(every weight in "{}" is 0, so no sample can be drawn. Give some a weight.)",
          spec.dataset));
    }
  }

  void require_room(std::uint64_t bytes) const {
    if (bytes <= stream_.spec.memory_bytes / 4) return;
    throw SpecError(fmt::format(
        R"("memory" is {}, too little for the list of this stream's samples, which is scattered or weighted. Set it to more than {}.)",
        format_bytes(stream_.spec.memory_bytes), format_bytes(4 * bytes)));
  }

  [[noreturn]] void refuse_split(const RowRanges& rows) const {
    std::unordered_map<std::uint64_t, std::uint64_t> sizes;
    for (const RowRange& range : rows)
      sizes[keys_.split_by == SplitBy::kRows ? 0 : range.group] += range.size();
    std::uint64_t largest = 0;
    for (const auto& [group, size] : sizes) largest = std::max(largest, size);
    throw SpecError(fmt::format(R"("split" takes none of {}, so there is no sample. Widen it.)",
                                keys_.split_by == SplitBy::kGroups
                                    ? fmt::format("the {} groups", sizes.size())
                                    : fmt::format("{} rows", format_count(largest))));
  }

  [[noreturn]] void refuse_window(const RowRanges& rows) const {
    RowRanges files;
    std::uint64_t first = 0;
    for (const std::uint64_t start : stream_.survey.file_starts)
      files.push_back({std::exchange(first, start), start});
    files.push_back({first, stream_.survey.rows});
    std::uint64_t longest = 0;
    for (const RowRange& file : files) {
      const auto from = std::ranges::upper_bound(rows, file.first, {}, &RowRange::end);
      for (const RowRange& range : intersect({&file, 1}, {from, rows.end()}))
        longest = std::max(longest, range.size());
    }
    throw SpecError(fmt::format(
        R"(a "window" spans {} rows, but the longest run of chosen rows within one file and group has {}, so there is no sample. Shorten it{}.)",
        format_count(window_.span()), format_count(longest),
        keys_.group ? ", or sort the rows by group" : ""));
  }

  const Surveyed& stream_;
  const SampleSpec& keys_;
  ChoosingFields choosing_;
  Window window_;
};

}  // namespace

SampleChoice choose_samples(const Surveyed& stream) {
  return SampleChooser(stream).choose();
}

}  // namespace stoker
