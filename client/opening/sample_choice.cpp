#include "client/opening/sample_choice.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "client/opening/foreground.hpp"
#include "client/opening/row_choice.hpp"
#include "client/opening/sample_weights.hpp"
#include "common/plan/permutation.hpp"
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
    require_groups_of_parts(group);
    const auto [rows, group_starts] = choose_rows(stream_, listed, mask, group, room_);
    SeriesStarts starts{stream_.survey.series_starts, group_starts};
    if (window_.is_across) starts.parts = {};

    SampleChoice choice{rows};
    if (keys_.window) check_series(rows, starts, choice.warnings);
    const RowSet kept = keys_.patch && keys_.patch->above
                            ? boxes_with_foreground(stream_, foreground(), rows, room_)
                            : rows;
    choice.samples = make_sample_table(kept, window_, starts, find_missing(kept),
                                       [&](std::uint64_t bytes) { room_.require(bytes); });
    if (choice.samples.summary.count == 0) {
      throw DataError(
          R"(every sample has a missing value, so "missing": "drop" leaves none. Give a number to put in their place.)");
    }
    if (!choice.samples.first_rows.shares_memory_with(rows))
      room_.hold(choice.samples.first_rows.bytes());
    if (choosing_.sample_by) weigh(choice.samples);
    if (keys_.patch) describe_boxes(choice.samples);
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
    FieldPlan field = plan_field(spec, stream_.survey, surveyed, std::nullopt, Missing::kKeep,
                                 stream_.spec.fields);
    if (element_count(field.shape) == 1 && !field.is_ragged() && !field.holding.patch_axis &&
        field.sample_bytes() <= sizeof(std::uint64_t))
      return {std::move(field), spec.dataset};
    throw SpecError(fmt::format(R"("{}" needs one number for each row, but "{}" has {}. {})",
                                spec.name, spec.dataset, format_shape(field.shape),
                                keys_.patch ? R"(Give "values", an "attribute", or "per": "part".)"
                                            : R"(Pick one with "columns" or "member".)"));
  }

  FieldPlan foreground() const {
    return plan_foreground(stream_, choosing_.fields[*choosing_.foreground],
                           stream_.spec.fields.size() + *choosing_.foreground);
  }

  void require_groups_of_parts(const std::optional<ChoosingField>& group) const {
    if (!keys_.patch || !group || group->plan.holding.grain != Grain::kRow ||
        group->plan.info == Info::kPart)
      return;
    throw SpecError(
        R"(the boxes of one part share their values, so "group" must be one value for each part. Give an "attribute", or "values" by the parts' names.)");
  }

  void describe_boxes(SampleTable& samples) {
    const Patch& patch = *keys_.patch;
    SampleSummary& summary = samples.summary;
    summary.volume = volume_of(stream_, samples.first_rows);
    if (patch.share)
      samples.centres = find_centres(stream_, foreground(), samples.first_rows, room_);
    summary.centres = samples.centres.size();
    summary.table_bytes += std::span(samples.centres).size_bytes();
    summary.hash = derive_key({summary.hash, hash_bytes(std::as_bytes(std::span(patch.shape))),
                               hash_bytes(std::as_bytes(std::span(patch.stride))), patch.random,
                               std::bit_cast<std::uint64_t>(patch.share.value_or(0)),
                               hash_bytes(std::as_bytes(std::span(samples.centres)))});
  }

  // Fields that deliver the same steps share a list.
  std::vector<MissingRows> find_missing(const RowSet& rows) {
    std::vector<FieldPlan> fields;
    std::map<std::pair<Selection, bool>, std::vector<std::size_t>> fields_by_steps;
    for (std::uint32_t index = 0; index < stream_.spec.fields.size(); ++index) {
      const FieldSpec& spec = stream_.spec.fields[index];
      if (!spec.treats_gaps_by(Missing::kDrop)) continue;
      FieldPlan field = plan_field(spec, stream_.survey, index, keys_.window, Missing::kKeep,
                                   stream_.spec.fields);
      if (!field.can_be_missing()) continue;
      if (field.holding.patch_axis && keys_.patch->random > 0) {
        throw SpecError(fmt::format(
            R"(field "{}": random boxes are new in each pass, so none can be dropped. Set "missing" to a number.)",
            spec.name));
      }
      fields_by_steps[{std::exchange(field.selection, {}), field.padding.repeats_edge}].push_back(
          fields.size());
      field.is_in_padded_window = false;
      field.padding.fill = 0;
      if (field.is_ragged()) field.padding.ragged = field.room;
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
      missing.push_back({std::move(lists[missing.size()]).finish(), steps.first, steps.second});
      room_.hold(missing.back().rows.bytes());
    }
    return missing;
  }

  // A window counts by the value at its field's first step, or at its own row if it has no `steps`.
  void weigh(SampleTable& samples) {
    const std::size_t index = *choosing_.sample_by;
    const FieldSpec& spec = choosing_.fields[index];
    const std::uint64_t offset =
        plan_field(spec, stream_.survey, stream_.spec.fields.size() + index, keys_.window,
                   Missing::kKeep, stream_.spec.fields)
            .selection.offset;
    const std::uint64_t lag = spec.steps.has_any<WindowSteps>() ? offset - window_.before : 0;
    if (lag >= window_.least_rows()) {
      throw SpecError(fmt::format(
          R"("sample_by" goes by the first step of "{}", which may be padding. Name a field without "steps".)",
          spec.dataset));
    }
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

  void check_series(const RowSet& rows, const SeriesStarts& starts,
                    std::vector<std::string>& warnings) const {
    const SeriesCount count = count_series(rows, starts, window_.least_rows());
    if (count.short_ones == count.all) {
      throw SpecError(fmt::format(
          R"(a "window" spans {} rows, but the longest run of chosen rows within one part and group has {}, so there is no sample. Shorten it or give it "pad"{}.)",
          format_count(window_.least_rows()), format_count(count.longest),
          keys_.group ? ", or sort the rows by group" : ""));
    }
    if (count.short_ones == 0) return;
    warnings.push_back(fmt::format(
        R"({} of {} series are shorter than the {} rows of a "window", so they give no sample. Its "pad" would keep them.)",
        format_count(count.short_ones), format_count(count.all),
        format_count(window_.least_rows())));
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
