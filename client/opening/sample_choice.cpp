#include "client/opening/sample_choice.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "client/opening/row_choice.hpp"
#include "client/opening/sample_weights.hpp"
#include "common/plan/sample_table.hpp"
#include "common/spec/surveyed_fields.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

class SampleChooser {
 public:
  explicit SampleChooser(const Surveyed& stream)
      : stream_(stream),
        keys_(stream.spec.samples),
        choosing_(choosing_fields(stream.spec)),
        window_(keys_.window.value_or(Window{})),
        room_(stream) {}

  SampleChoice choose() {
    const RowSet listed = rows_of_data(keys_.listed_rows, stream_.survey.rows);
    room_.hold(listed.bytes());
    const auto mask = plan_if_any(choosing_.row_mask);
    const auto group = plan_if_any(choosing_.group);
    const auto [rows, group_starts] = choose_rows(stream_.spec, listed, mask, group, room_);
    const SeriesStarts starts{stream_.survey.file_starts, group_starts};
    require_a_window(rows, starts);
    SampleChoice choice{rows};
    choice.samples = make_sample_table(rows, window_, starts, find_missing(rows),
                                       [&](std::uint64_t bytes) { room_.require(bytes); });
    if (choice.samples.summary.count == 0) {
      throw DataError(
          R"(every sample has a missing value, so "missing": "drop" leaves none. Give a number to put in their place.)");
    }
    if (!choice.samples.first_rows.shares_memory_with(rows))
      room_.hold(choice.samples.first_rows.bytes());
    if (choosing_.sample_by) weigh(choice.samples);
    choice.samples.summary.consumer_bytes =
        listed.bytes() + (rows.shares_memory_with(listed) ? 0 : rows.bytes());
    return choice;
  }

 private:
  std::optional<ChoosingField> plan_if_any(std::optional<std::size_t> index) const {
    return index ? std::optional(plan_choosing(*index)) : std::nullopt;
  }

  ChoosingField plan_choosing(std::size_t index) const {
    FieldSpec spec = choosing_.fields[index];
    const std::size_t surveyed = stream_.spec.fields.size() + index;
    spec.steps.get<WindowSteps>().reset();
    FieldPlan field = plan_field(spec, stream_.survey, surveyed, std::nullopt);
    if (element_count(field.shape) == 1 && field.sample_bytes() <= sizeof(std::uint64_t))
      return {std::move(field), spec.dataset};
    throw SpecError(fmt::format(
        R"("{}" needs one number for each row, but "{}" has {}. Pick one with "columns" or "member".)",
        spec.name, spec.dataset, format_shape(field.shape)));
  }

  // Fields that deliver the same steps share a list.
  std::vector<MissingRows> find_missing(const RowSet& rows) {
    std::vector<FieldPlan> fields;
    std::map<Selection, std::vector<std::size_t>> fields_by_steps;
    for (std::uint32_t index = 0; index < stream_.spec.fields.size(); ++index) {
      const FieldSpec& spec = stream_.spec.fields[index];
      if (!spec.treats_gaps_by(Missing::kDrop)) continue;
      FieldPlan field = plan_field(spec, stream_.survey, index, keys_.window);
      if (!field.can_be_missing()) continue;
      fields_by_steps[std::exchange(field.selection, {})].push_back(fields.size());
      field.product = Product::kHasMissing;
      field.dtype = DType::kBool;
      field.shape = {};
      fields.push_back(std::move(field));
    }
    if (fields.empty()) return {};
    std::vector<RowSet::Builder> lists(fields_by_steps.size());
    room_.make_pass(fields, rows, [&](const Batch& batch) {
      std::uint64_t bytes = 0;
      for (auto list = lists.begin(); const auto& [steps, alike] : fields_by_steps) {
        for (std::size_t sample = 0; sample < batch.size(); ++sample) {
          const auto is_missing = [&](std::size_t field) {
            return batch.fields[field][sample] != std::byte{0};
          };
          if (std::ranges::any_of(alike, is_missing)) list->add(batch.indices[sample]);
        }
        bytes += list++->peak_bytes();
      }
      room_.require(bytes);
    });
    std::vector<MissingRows> missing;
    for (const auto& [steps, alike] : fields_by_steps) {
      missing.push_back({std::move(lists[missing.size()]).finish(), steps});
      room_.hold(missing.back().rows.bytes());
    }
    return missing;
  }

  // A window counts by the value at its field's first step.
  void weigh(SampleTable& samples) {
    const std::size_t index = *choosing_.sample_by;
    const FieldSpec& spec = choosing_.fields[index];
    const std::uint64_t lag =
        plan_field(spec, stream_.survey, stream_.spec.fields.size() + index, keys_.window)
            .selection.offset;
    room_.hold(saturating_product(sizeof(double) + sizeof(std::uint64_t), samples.summary.count));
    const RowSet rows =
        rows_after_first(samples, lag, [&](std::uint64_t bytes) { room_.require(bytes); });
    room_.hold(rows.bytes());
    const ChoosingField field = plan_choosing(index);
    if (weigh_samples(samples, keys_.balance ? balance_classes(field, rows, room_)
                                             : read_weights(field, rows, room_)))
      return;
    throw DataError(
        fmt::format(R"(every weight in "{}" is 0, so no sample can be drawn. Give some a weight.)",
                    spec.dataset));
  }

  void require_a_window(const RowSet& rows, const SeriesStarts& starts) const {
    const std::uint64_t longest = longest_series(rows, starts, window_.span());
    if (longest >= window_.span()) return;
    throw SpecError(fmt::format(
        R"(a "window" spans {} rows, but the longest run of chosen rows within one file and group has {}, so there is no sample. Shorten it{}.)",
        format_count(window_.span()), format_count(longest),
        keys_.group ? ", or sort the rows by group" : ""));
  }

  const Surveyed& stream_;
  const SampleSpec& keys_;
  ChoosingFields choosing_;
  Window window_;
  ListRoom room_;
};

}  // namespace

SampleChoice choose_samples(const Surveyed& stream) {
  return SampleChooser(stream).choose();
}

}  // namespace stoker
