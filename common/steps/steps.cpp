#include "common/steps/steps.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/steps/sample_type.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

std::vector<double> parse_figures(const JsonValue& value, bool may_be_negative) {
  std::vector<double> figures;
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value}) {
    if (!may_be_negative && item.number() < 0) item.refuse("0 or more");
    figures.push_back(item.number());
  }
  if (figures.empty()) value.refuse("a number or a list of numbers");
  return figures;
}

const char* name_of_channel_axis(const SampleType& type) {
  return type.field.channel_axis ? R"("channel_axis")" : "the last axis";
}

void give_each_channel_one(std::vector<double>& figures, const char* key, const SampleType& type) {
  const std::uint64_t count = type.channels().count;
  if (figures.size() == count) return;
  if (figures.size() != 1) {
    type.refuse(
        fmt::format(R"("normalize" has {} values for "{}", but {} has {}. Give that many, or one.)",
                    figures.size(), key, name_of_channel_axis(type), count));
  }
  figures.resize(count, figures.front());
}

// `figures` is how many were given, or 0 if they are to be measured.
void require_plain_channels(const SampleType& type, std::size_t figures) {
  const Shape& row = type.row;
  if (row.size() < 2 || figures == 1 || !type.channel_axis || type.field.channel_axis ||
      type.field.is_of_first_edition)
    return;
  const auto is_rival = [&](std::uint64_t extent) {
    return figures == 0 ? extent <= row.back() : extent == figures;
  };
  if (std::none_of(row.begin(), row.end() - 1, is_rival)) return;
  type.refuse(fmt::format(
      R"(a row is {}, so "normalize" can't tell which axis has the channels. Set "channel_axis" to it, such as 0 or -1, or to "none" for one mean.)",
      format_shape(row)));
}

void make_computed(SampleType& type) {
  type.refuse_if_complex();
  type.is_changed = true;
  type.dtype = DType::kFloat32;
}

}  // namespace

std::int64_t parse_index(const JsonValue& value) {
  if (!value.is_number() || value.number() != std::floor(value.number()) ||
      std::abs(value.number()) > 0x1p48) {
    value.refuse("a whole number");
  }
  return static_cast<std::int64_t>(value.number());
}

Channels SampleType::channels() const {
  if (!channel_axis) return {};
  const auto axis = shape.end() - 1 - static_cast<std::ptrdiff_t>(*channel_axis);
  return {*axis, element_count({axis + 1, shape.end()})};
}

void SampleType::refuse(const std::string& cause) const {
  throw SpecError(fmt::format("field \"{}\": {}", field.name, cause));
}

void SampleType::refuse_if_complex() const {
  if (!is_complex) return;
  refuse(
      R"(its values are complex, and these keys are for real ones. Take the parts with "member": ["r", "i"].)");
}

void Columns::parse(const JsonValue& keys) {
  const JsonValue key = keys.at("columns");
  if (!key.is_list() || key.items().empty()) key.refuse("a list of indices or of names");
  for (const JsonValue& item : key.items()) indices.push_back(parse_index(item));
}

void Columns::write(Json& keys) const {
  keys["columns"] = indices;
}

void Columns::plan(SampleType& type) {
  type.refuse_if_complex();
  if (type.row.empty())
    type.refuse(R"(a row is a single value, so it has no "columns". Remove the key.)");
  if (!type.channel_axis)
    type.refuse(R"("columns" go by "channel_axis", which is "none". Give it an axis.)");
  among = type.channels();
  const auto width = static_cast<std::int64_t>(among.count);
  for (std::int64_t& column : indices) {
    if (column < -width || column >= width) {
      type.refuse(
          fmt::format(R"("columns" has {}, but {} has {}. Count from 0, or give names as strings.)",
                      column, name_of_channel_axis(type), width));
    }
    if (column < 0) column += width;
  }
  type.shape[type.shape.size() - 1 - *type.channel_axis] = indices.size();
  type.is_changed = true;
}

void WindowSteps::parse(const JsonValue& keys) {
  const JsonValue key = keys.at("steps");
  if (!key.is_list() || key.items().size() != 2) key.refuse("[start, stop]");
  start = parse_index(key.items()[0]);
  stop = parse_index(key.items()[1]);
}

void WindowSteps::write(Json& keys) const {
  keys["steps"] = Json::array({start, stop});
}

void WindowSteps::plan(SampleType& type) const {
  if (!type.window) type.refuse(R"("steps" counts within a "window", and there is none. Add one.)");
  const auto length = static_cast<std::int64_t>(type.window->length);
  const std::int64_t first = start < 0 ? start + length : start;
  const std::int64_t end = stop < 0 ? stop + length : stop;
  if (first < 0 || end <= first || end > length) {
    type.refuse(fmt::format(
        R"("steps" [{}, {}] is no part of a window of {}. Give [start, stop] within [0, {}].)",
        start, stop, length, length));
  }
  const std::uint64_t step = type.window->sampling_rate;
  type.selection = {first * step, static_cast<std::uint64_t>(end - first), step};
  type.shape.insert(type.shape.begin(), type.selection.extent);
}

void Gaps::parse(const JsonValue& keys) {
  const JsonValue key = keys.at("missing");
  if (key.is_number()) {
    *this = {Missing::kFill, key.number()};
  } else if (key.is_text("error") || key.is_text("drop")) {
    treatment = key.is_text("error") ? Missing::kError : Missing::kDrop;
  } else if (!key.is_text("keep")) {
    key.refuse(R"("keep", "error", "drop" or a number)");
  }
}

void Gaps::write(Json& keys) const {
  constexpr std::array kNames{"keep", "error", "drop"};  // in the order of Missing
  keys["missing"] =
      treatment == Missing::kFill ? Json(fill) : Json(kNames[static_cast<std::size_t>(treatment)]);
}

void Gaps::plan(SampleType& type) const {
  if (treatment != Missing::kFill) return;
  type.refuse_if_complex();
  type.is_changed = true;
}

void Scale::parse(const JsonValue& keys) {
  if (const auto key = keys.find("scale")) scale = key->number();
  if (const auto key = keys.find("offset")) offset = key->number();
}

void Scale::write(Json& keys) const {
  if (scale) keys["scale"] = *scale;
  if (offset) keys["offset"] = *offset;
}

void Scale::plan(SampleType& type) {
  make_computed(type);
}

void Normalize::parse(const JsonValue& keys) {
  const JsonValue key = keys.at("normalize");
  if (key.is_text("standard")) return;
  if (!key.is_object()) key.refuse(R"("standard", or an object with "mean" and "std")");
  key.allow_keys({"mean", "std"});
  mean = parse_figures(key.at("mean"), true);
  deviation = parse_figures(key.at("std"), false);
}

void Normalize::write(Json& keys) const {
  keys["normalize"] = mean.empty() ? Json("standard") : Json{{"mean", mean}, {"std", deviation}};
}

void Normalize::plan(SampleType& type) {
  make_computed(type);
  require_plain_channels(type, std::max(mean.size(), deviation.size()));
  if (mean.empty()) return;
  give_each_channel_one(mean, "mean", type);
  give_each_channel_one(deviation, "std", type);
}

void OneHot::parse(const JsonValue& keys) {
  classes = keys.at("one_hot").whole_number(1, 1U << 31);
}

void OneHot::write(Json& keys) const {
  keys["one_hot"] = classes;
}

void OneHot::plan(SampleType& type) const {
  make_computed(type);
  type.shape.push_back(classes);
}

void Reshape::parse(const JsonValue& keys) {
  for (const JsonValue& extent : keys.at("shape").items()) shape.push_back(extent.whole_number());
}

void Reshape::write(Json& keys) const {
  keys["shape"] = shape;
}

void Reshape::plan(SampleType& type) const {
  if (element_count(shape) != element_count(type.shape)) {
    type.refuse(fmt::format(
        R"("shape" {} has {} values, but a sample of "{}" is {}, which has {}. Give a shape of that size, without the batch axis.)",
        format_shape(shape), format_count(element_count(shape)), type.field.dataset,
        format_shape(type.shape), format_count(element_count(type.shape))));
  }
  type.shape = shape;
}

void Cast::parse(const JsonValue& keys) {
  const JsonValue key = keys.at("dtype");
  const std::optional<DType> named = dtype_named(key.text());
  if (!named) key.refuse("one of " + format_names(dtype_names()));
  dtype = *named;
}

void Cast::write(Json& keys) const {
  keys["dtype"] = std::string(dtype_name(dtype));
}

void Cast::plan(SampleType& type) const {
  if (dtype_kind(dtype) != NumberKind::kComplex) {
    type.refuse_if_complex();
  } else if (!type.is_complex) {
    type.refuse(R"(its values are real, so "dtype" can't be complex. Choose a real type.)");
  }
  type.dtype = dtype;
}

}  // namespace stoker
