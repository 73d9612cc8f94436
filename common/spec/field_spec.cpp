#include "common/spec/field_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include "common/error.hpp"

namespace stoker {
namespace {

std::string parse_name(const JsonValue& value, std::string_view expected) {
  if (!value.is_text() || value.text().empty() || value.text().find('\0') != std::string::npos) {
    value.refuse(expected);
  }
  return value.text();
}

std::vector<std::string> parse_names(const JsonValue& value, std::string_view expected) {
  std::vector<std::string> names;
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value})
    names.push_back(parse_name(item, expected));
  if (names.empty()) value.refuse(expected);
  return names;
}

// A category may be a number, whose name is its shortest spelling.
std::vector<std::string> parse_classes(const JsonValue& value) {
  std::vector<std::string> names;
  std::unordered_set<std::string> seen;
  for (const JsonValue& item : value.items()) {
    names.push_back(item.is_text()                    ? item.text()
                    : item.is_boolean()               ? (item.boolean() ? "True" : "False")
                    : item.json().is_number_integer() ? item.json().dump()
                                                      : fmt::format("{}", item.number()));
    if (!seen.insert(names.back()).second) {
      throw SpecError(
          fmt::format(R"("{}" lists "{}" twice. Remove one.)", value.path(), names.back()));
    }
  }
  return names;
}

Meaning parse_meaning(const JsonValue& value) {
  Meaning meaning;
  for (const auto& [fact, said] : value.members()) {
    if (fact != "columns") {
      meaning.facts[fact] = said.text();
      continue;
    }
    for (const JsonValue& item : said.items()) meaning.columns.push_back(item.text());
  }
  return meaning;
}

Json meaning_json(const Meaning& meaning) {
  Json json = Json::object();
  for (const auto& [fact, said] : meaning.facts) json[fact] = said;
  if (!meaning.columns.empty()) json["columns"] = meaning.columns;
  return json;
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
  if (const auto key = keys.find("channel_axis")) {
    if (!key->is_number() && !key->is_text("none")) key->refuse(R"(an axis of a row, or "none")");
    field.channel_axis = key->is_text() ? FieldSpec::kNoAxis : parse_index(*key);
  }
  if (const auto key = keys.find("columns");
      key && key->is_list() && !key->json().empty() && key->json().front().is_string()) {
    field.column_names = parse_names(*key, "a column's name, as the first is");
  }
  if (const auto key = keys.find("classes")) field.classes = parse_classes(*key);
  if (const auto key = keys.find("meaning")) field.meaning = parse_meaning(*key);
}

std::vector<std::string_view> field_keys() {
  std::vector<std::string_view> keys{"dataset", "files",        "member",  "axis",
                                     "decode",  "channel_axis", "classes", "meaning"};
  Steps().for_each([&]<typename Step>(const std::optional<Step>&) {
    keys.insert(keys.end(), Step::kKeys.begin(), Step::kKeys.end());
  });
  return keys;
}

}  // namespace

std::vector<std::string> parse_files(const JsonValue& value) {
  return parse_names(value, "a path, a glob or a list of them");
}

FieldSpec parse_field(const std::string& name, const JsonValue& value) {
  if (!value.is_object()) return {name, parse_name(value, "a dataset's path or an object")};
  static const std::vector<std::string_view> kKeys = field_keys();
  value.allow_keys(kKeys);
  FieldSpec field{name, name};
  parse_source_keys(value, field);
  // Columns by name are chosen as each file is read, so they are no step.
  const auto is_said = [&](std::string_view key) {
    return value.find(key) && (key != "columns" || field.column_names.empty());
  };
  field.steps.for_each([&]<typename Step>(std::optional<Step>& step) {
    if (std::ranges::any_of(Step::kKeys, is_said)) step.emplace().parse(value);
  });
  return field;
}

std::vector<FieldSpec> parse_fields(const JsonValue& value) {
  constexpr std::string_view kExpected = "a list of datasets, or a map from names to datasets";
  std::vector<FieldSpec> fields;
  if (value.is_object()) {
    for (const auto& [name, field] : value.members()) fields.push_back(parse_field(name, field));
  } else if (value.is_list()) {
    std::unordered_set<std::string> seen;
    for (const JsonValue& item : value.items()) {
      const std::string path = parse_name(item, "a dataset's path");
      if (!seen.insert(path).second) {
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
  if (field.channel_axis) {
    json["channel_axis"] =
        field.channel_axis == FieldSpec::kNoAxis ? Json("none") : Json(*field.channel_axis);
  }
  if (!field.column_names.empty()) json["columns"] = field.column_names;
  if (field.classes) json["classes"] = *field.classes;
  field.steps.for_each([&](const auto& step) {
    if (step) step->write(json);
  });
  if (!field.meaning.empty()) json["meaning"] = meaning_json(field.meaning);
  return json;
}

}  // namespace stoker
