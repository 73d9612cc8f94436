#include "common/spec/field_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

std::string parse_name(const JsonValue& value, std::string_view expected) {
  if (!value.is_text() || value.text().empty() || value.text().find('\0') != std::string::npos) {
    value.refuse(expected);
  }
  return value.text();
}

std::vector<JsonValue> one_or_more(const JsonValue& value, std::string_view expected) {
  std::vector<JsonValue> items = value.is_list() ? value.items() : std::vector{value};
  if (items.empty()) value.refuse(expected);
  return items;
}

std::vector<std::string> parse_names(const JsonValue& value, std::string_view expected) {
  std::vector<std::string> names;
  for (const JsonValue& item : one_or_more(value, expected))
    names.push_back(parse_name(item, expected));
  return names;
}

std::int64_t parse_index(const JsonValue& value) {
  if (!value.is_number() || value.number() != std::floor(value.number()) ||
      std::abs(value.number()) > 0x1p48) {
    value.refuse("a whole number");
  }
  return static_cast<std::int64_t>(value.number());
}

void parse_missing(const JsonValue& value, FieldSpec& field) {
  if (value.is_number()) {
    field.missing = Missing::kFill;
    field.fill = value.number();
  }
  if (value.is_text("keep")) field.missing = Missing::kKeep;
  if (value.is_text("error")) field.missing = Missing::kError;
  if (value.is_text("drop")) field.missing = Missing::kDrop;
  if (!field.missing) value.refuse(R"("keep", "error", "drop" or a number)");
}

Json missing_json(const FieldSpec& field) {
  if (field.missing == Missing::kFill) return field.fill;
  if (field.missing == Missing::kDrop) return "drop";
  return field.missing == Missing::kKeep ? "keep" : "error";
}

Statistics parse_normalize(const JsonValue& value) {
  if (value.is_text("standard")) return {};
  if (!value.is_object()) value.refuse(R"("standard", or an object with "mean" and "std")");
  value.allow_keys({"mean", "std"});
  constexpr std::string_view kExpected = "a number or a list of numbers";
  Statistics statistics;
  for (const JsonValue& item : one_or_more(value.at("mean"), kExpected))
    statistics.mean.push_back(item.number());
  for (const JsonValue& item : one_or_more(value.at("std"), kExpected)) {
    if (item.number() < 0) item.refuse("0 or more");
    statistics.deviation.push_back(item.number());
  }
  return statistics;
}

void parse_source_keys(const JsonValue& keys, FieldSpec& field) {
  if (const auto key = keys.find("dataset")) field.dataset = parse_name(*key, "a dataset's path");
  if (const auto key = keys.find("files")) field.files = parse_files(*key);
  if (const auto key = keys.find("member")) {
    field.members = parse_names(*key, "a member's name or a list of them");
    field.stacks_members = key->is_list();
  }
  if (const auto key = keys.find("axis")) field.axis = parse_index(*key);
  if (const auto key = keys.find("decode")) {
    if (!key->is_text("cf") && !key->is_text("raw")) key->refuse(R"("cf" or "raw")");
    field.decode = key->is_text("cf") ? Decode::kCf : Decode::kRaw;
  }
  if (const auto key = keys.find("columns")) {
    if (!key->is_list() || key->items().empty()) key->refuse("a list of indices");
    for (const JsonValue& item : key->items()) field.columns.push_back(parse_index(item));
  }
  if (const auto key = keys.find("steps")) {
    if (!key->is_list() || key->items().size() != 2) key->refuse("[start, stop]");
    field.steps = {parse_index(key->items()[0]), parse_index(key->items()[1])};
  }
}

void parse_value_keys(const JsonValue& keys, FieldSpec& field) {
  if (const auto key = keys.find("missing")) parse_missing(*key, field);
  if (const auto key = keys.find("scale")) field.scale = key->number();
  if (const auto key = keys.find("offset")) field.offset = key->number();
  if (const auto key = keys.find("normalize")) field.normalize = parse_normalize(*key);
  if (const auto key = keys.find("one_hot")) field.one_hot = key->whole_number(1, 1U << 31);
  if (const auto key = keys.find("shape")) {
    field.shape.emplace();
    for (const JsonValue& extent : key->items()) field.shape->push_back(extent.whole_number());
  }
  if (const auto key = keys.find("dtype")) {
    field.dtype = dtype_named(key->text());
    if (!field.dtype) key->refuse("one of " + format_names(dtype_names()));
  }
}

}  // namespace

std::vector<std::string> parse_files(const JsonValue& value) {
  return parse_names(value, "a path, a glob or a list of them");
}

FieldSpec parse_field(const std::string& name, const JsonValue& value) {
  if (!value.is_object()) return {name, parse_name(value, "a dataset's path or an object")};
  value.allow_keys({"dataset", "files", "member", "axis", "decode", "columns", "steps", "missing",
                    "scale", "offset", "normalize", "one_hot", "shape", "dtype"});
  FieldSpec field{name, name};
  parse_source_keys(value, field);
  parse_value_keys(value, field);
  return field;
}

std::vector<FieldSpec> parse_fields(const JsonValue& value) {
  constexpr std::string_view kExpected = "a list of datasets, or a map from names to datasets";
  std::vector<FieldSpec> fields;
  if (value.is_object()) {
    for (const auto& [name, field] : value.members()) fields.push_back(parse_field(name, field));
  } else if (value.is_list()) {
    for (const JsonValue& item : value.items()) {
      const std::string path = parse_name(item, "a dataset's path");
      if (std::ranges::count(fields, path, &FieldSpec::name) > 0) {
        throw SpecError(fmt::format(R"("{}" lists "{}" twice. Remove one.)", value.path(), path));
      }
      fields.push_back({path, path});
    }
  }
  if (fields.empty()) value.refuse(kExpected);
  return fields;
}

Json field_json(const FieldSpec& field) {
  Json json{{"dataset", field.dataset}};
  if (!field.files.empty()) json["files"] = field.files;
  if (!field.members.empty())
    json["member"] = field.stacks_members ? Json(field.members) : Json(field.members[0]);
  if (field.axis != 0) json["axis"] = field.axis;
  if (field.decode != Decode::kUnsaid) json["decode"] = field.decode == Decode::kCf ? "cf" : "raw";
  if (!field.columns.empty()) json["columns"] = field.columns;
  if (field.steps) json["steps"] = Json::array({field.steps->first, field.steps->second});
  if (field.missing) json["missing"] = missing_json(field);
  if (field.scale) json["scale"] = *field.scale;
  if (field.offset) json["offset"] = *field.offset;
  if (field.awaits_statistics()) {
    json["normalize"] = "standard";
  } else if (field.normalize) {
    json["normalize"] = {{"mean", field.normalize->mean}, {"std", field.normalize->deviation}};
  }
  if (field.one_hot) json["one_hot"] = *field.one_hot;
  if (field.shape) json["shape"] = *field.shape;
  if (field.dtype) json["dtype"] = std::string(dtype_name(*field.dtype));
  return json;
}

}  // namespace stoker
