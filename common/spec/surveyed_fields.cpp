#include "common/spec/surveyed_fields.hpp"

#include <algorithm>

namespace stoker {

ChoosingFields choosing_fields(const StreamSpec& spec) {
  ChoosingFields choosing;
  const auto add = [&](const std::optional<FieldSpec>& reference, const char* key, bool is_label) {
    if (!reference) return std::optional<std::size_t>();
    const auto named = std::ranges::find(spec.fields, reference->dataset, &FieldSpec::name);
    FieldSpec& field = choosing.fields.emplace_back(
        reference->name.empty() && named != spec.fields.end() ? *named : *reference);
    field.name = key;
    field.normalize.reset();
    field.one_hot.reset();
    field.shape.reset();
    field.dtype = is_label ? std::nullopt : std::optional(DType::kFloat64);
    field.accepts_text = is_label;
    if (is_label) field.scale = field.offset = std::nullopt;  // they change no label's identity
    if (field.missing != Missing::kFill) field.missing = Missing::kKeep;
    return std::optional(choosing.fields.size() - 1);
  };
  const SampleSpec& samples = spec.samples;
  choosing.row_mask = add(samples.row_mask, "rows", false);
  // Groups matter only to windows and to splits.
  if (samples.window || !samples.split.empty()) choosing.group = add(samples.group, "group", true);
  choosing.sample_by = samples.balance ? add(samples.balance, "balance", true)
                                       : add(samples.weights, "weights", false);
  return choosing;
}

}  // namespace stoker
