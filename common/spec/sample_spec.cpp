#include "common/spec/sample_spec.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include <fmt/format.h>
#include "common/error.hpp"

namespace stoker {
namespace {

// In the order of SplitBy.
constexpr std::array kSplitByNames{"rows", "groups", "within_groups", "parts"};

void parse_rows(const JsonValue& value, SampleSpec& spec) {
  spec.clear_rows();
  if (value.is_text() || value.is_object()) {
    spec.row_mask = parse_reference(value);
    return;
  }
  if (!value.is_list()) value.refuse("a list of row numbers, or a field");
  const Json& list = value.json();
  const bool is_mask = !list.empty() && list.front().is_boolean();
  std::vector<std::uint64_t> rows;
  for (std::size_t index = 0; index < list.size(); ++index) {
    const JsonValue item(list[index], value.path());
    if (!is_mask) {
      rows.push_back(item.whole_number());
    } else if (item.boolean()) {
      rows.push_back(index);
    }
  }
  // The JSON is larger than the list, which is held against "memory" as the stream opens.
  spec.listed_rows = list_rows({1, [&](std::size_t) { return std::span(std::as_const(rows)); }},
                               value.path(), std::numeric_limits<std::uint64_t>::max());
  if (is_mask) spec.listed_rows->mask_rows = list.size();
}

Json rows_json(const RowSet& rows) {
  Json::array_t list;
  list.reserve(rows.size());
  for (const RowRange run : rows) {
    for (std::uint64_t row = run.first; row < run.end; ++row) list.emplace_back(row);
  }
  return list;
}

std::vector<Fractions> parse_split(const JsonValue& value) {
  constexpr std::string_view kExpected =
      "a range of fractions such as [0, 0.7], or a list of ranges";
  if (!value.is_list() || value.items().empty()) value.refuse(kExpected);
  std::vector<Fractions> ranges;
  for (const JsonValue& range :
       value.items().front().is_list() ? value.items() : std::vector{value}) {
    if (!range.is_list() || range.items().size() != 2) range.refuse(kExpected);
    const auto [start, stop] =
        ranges.emplace_back(range.items()[0].number(), range.items()[1].number());
    if (start < 0 || stop < start || stop > 1)
      range.refuse("a range between 0 and 1, with its start first");
  }
  std::ranges::sort(ranges);
  const auto overlaps = [](const Fractions& first, const Fractions& next) {
    return next.first < first.second;
  };
  if (std::ranges::adjacent_find(ranges, overlaps) != ranges.end())
    value.refuse("ranges that don't overlap");
  return ranges == std::vector{Fractions{0, 1}} ? std::vector<Fractions>{} : ranges;
}

SplitBy parse_split_by(const JsonValue& value) {
  for (std::size_t index = 0; index < kSplitByNames.size(); ++index) {
    if (value.is_text(kSplitByNames[index])) return static_cast<SplitBy>(index);
  }
  value.refuse(R"("rows", "parts", "groups" or "within_groups")");
}

Window parse_window(const JsonValue& value) {
  constexpr std::uint64_t kLongest = std::uint64_t{1} << 24;
  if (!value.is_object()) value.refuse(R"(an object such as {"length": 48})");
  value.allow_keys({"length", "stride", "sampling_rate", "pad", "across"});
  Window window{value.at("length").whole_number(1, kLongest)};
  if (const auto key = value.find("stride")) window.stride = key->whole_number(1, kLongest);
  if (const auto key = value.find("sampling_rate"))
    window.sampling_rate = key->whole_number(1, kLongest);
  if (const auto key = value.find("across")) window.is_across = key->boolean();
  const auto pad = value.find("pad");
  if (!pad) return window;
  if (!pad->is_list() || pad->items().size() != 2) pad->refuse("[before, after]");
  window.before = pad->items()[0].whole_number(0, window.span() - 1);
  window.after = pad->items()[1].whole_number(0, window.span() - 1);
  if (window.before + window.after >= window.span())
    pad->refuse(fmt::format("together less than the window's span of {}", window.span()));
  return window;
}

Shape parse_extents(const JsonValue& value) {
  constexpr std::size_t kMostPatchAxes = 8;
  if (!value.is_list() || value.json().empty() || value.json().size() > kMostPatchAxes)
    value.refuse("a list with a number for each axis that is cut, such as [64, 64]");
  Shape extents;
  for (const JsonValue& item : value.items()) extents.push_back(item.whole_number(1, 1U << 31));
  return extents;
}

void parse_foreground(const JsonValue& value, SampleSpec& spec) {
  Patch& patch = *spec.patch;
  const char* expected =
      patch.random > 0 ? R"({"field": FIELD, "share": 0.5} for random boxes)"
                       : R"({"field": FIELD, "above": 0.1} for a grid ("share" needs "random"))";
  if (!value.is_object()) value.refuse(expected);
  value.allow_keys({"field", "above", "share"});
  const auto key = value.find(patch.random > 0 ? "share" : "above");
  if (!key || (value.find("share") && value.find("above"))) value.refuse(expected);
  if (key->number() < 0 || key->number() > 1) key->refuse("between 0 and 1");
  (patch.random > 0 ? patch.share : patch.above) = key->number();
  spec.foreground = parse_reference(value.at("field"));
}

void parse_patch(const JsonValue& value, SampleSpec& spec) {
  if (!value.is_object()) value.refuse(R"(an object such as {"shape": [64, 64]})");
  value.allow_keys({"shape", "stride", "random", "foreground"});
  Patch& patch = spec.patch.emplace(Patch{parse_extents(value.at("shape"))});
  patch.stride = patch.shape;
  if (const auto key = value.find("random")) patch.random = key->whole_number(1, 1U << 31);
  if (const auto key = value.find("stride")) {
    if (patch.random > 0) key->refuse(R"(left out beside "random")");
    patch.stride = parse_extents(*key);
    if (patch.stride.size() != patch.shape.size()) key->refuse(R"(as long as "shape")");
  }
  spec.foreground.reset();
  if (const auto key = value.find("foreground")) parse_foreground(*key, spec);
}

Json patch_json(const SampleSpec& spec) {
  const Patch& patch = *spec.patch;
  Json json{{"shape", patch.shape}};
  if (patch.random > 0) {
    json["random"] = patch.random;
  } else {
    json["stride"] = patch.stride;
  }
  if (spec.foreground) json["foreground"]["field"] = reference_json(*spec.foreground);
  if (patch.above) json["foreground"]["above"] = *patch.above;
  if (patch.share) json["foreground"]["share"] = *patch.share;
  return json;
}

void parse_sample_by(const JsonValue& value, SampleSpec& spec) {
  constexpr std::string_view kExpected = R"({"balance": FIELD} or {"weights": FIELD})";
  if (!value.is_object()) value.refuse(kExpected);
  value.allow_keys({"balance", "weights"});
  if (const auto key = value.find("balance")) spec.balance = parse_reference(*key);
  if (const auto key = value.find("weights")) spec.weights = parse_reference(*key);
  if (spec.balance.has_value() == spec.weights.has_value()) value.refuse(kExpected);
}

void require_consistent(const SampleSpec& spec) {
  if (spec.window && spec.patch)
    throw SpecError(R"(a sample is a "window" or a "patch", not both. A patch can span time too.)");
  if (spec.patch && !spec.splits_wholes()) {
    throw SpecError(
        R"(the boxes of one part share their values, so "patch" needs "split_by" to be "parts" or "groups".)");
  }
  if ((spec.split_by == SplitBy::kGroups || spec.split_by == SplitBy::kWithinGroups) &&
      !spec.group) {
    throw SpecError(
        R"("split_by" speaks of groups, but there is no "group". Name the field that says which rows belong together.)");
  }
  if (spec.split.empty()) return;
  if (spec.group && !spec.split_by) {
    throw SpecError(
        R"(with "group" and "split", say what is split: "split_by" is "groups" for whole ones, "within_groups" for that part of each, or "rows".)");
  }
  if (spec.window && spec.split_seed && !spec.splits_wholes()) {
    throw SpecError(
        R"("split_seed" would scatter the rows that a "window" needs together. Remove it, or split wholes with "split_by": "groups" or "parts".)");
  }
}

}  // namespace

void SampleSpec::clear_rows() {
  listed_rows.reset();
  row_mask.reset();
  files_of_rows.clear();
  declines_rows = false;
}

void apply_sample_keys(const JsonValue& keys, SampleSpec& spec) {
  if (const auto key = keys.find("rows")) parse_rows(*key, spec);
  if (const auto key = keys.find("group")) spec.group = parse_reference(*key);
  if (const auto key = keys.find("split")) spec.split = parse_split(*key);
  if (const auto key = keys.find("split_by")) spec.split_by = parse_split_by(*key);
  if (const auto key = keys.find("split_seed")) spec.split_seed = key->whole_number();
  if (const auto key = keys.find("window")) spec.window = parse_window(*key);
  if (const auto key = keys.find("patch")) parse_patch(*key, spec);
  if (const auto key = keys.find("sample_by")) parse_sample_by(*key, spec);
  require_consistent(spec);
}

void add_sample_keys_to(Json& json, const SampleSpec& spec) {
  if (spec.declines_rows) json["rows"] = nullptr;
  if (spec.listed_rows) json["rows"] = rows_json(spec.listed_rows->rows);
  if (spec.row_mask) json["rows"] = reference_json(*spec.row_mask);
  if (spec.group) json["group"] = reference_json(*spec.group);
  if (!spec.split.empty())
    json["split"] = spec.split.size() == 1 ? Json(spec.split.front()) : Json(spec.split);
  if (spec.split_by) json["split_by"] = kSplitByNames.at(static_cast<std::size_t>(*spec.split_by));
  if (spec.split_seed) json["split_seed"] = *spec.split_seed;
  if (spec.window) {
    json["window"] = {{"length", spec.window->length},
                      {"stride", spec.window->stride},
                      {"sampling_rate", spec.window->sampling_rate}};
    if (spec.window->is_padded())
      json["window"]["pad"] = Json::array({spec.window->before, spec.window->after});
    if (spec.window->is_across) json["window"]["across"] = true;
  }
  if (spec.patch) json["patch"] = patch_json(spec);
  if (spec.balance) json["sample_by"]["balance"] = reference_json(*spec.balance);
  if (spec.weights) json["sample_by"]["weights"] = reference_json(*spec.weights);
}

}  // namespace stoker
