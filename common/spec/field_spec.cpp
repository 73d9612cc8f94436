#include "common/spec/field_spec.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_set>

#include <bit>
#include "common/error.hpp"
#include "common/spec/special_numbers.hpp"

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

// Within "meaning". It keeps an extent's shape the same for files whose rows differ less.
constexpr const char* kPaddedAxes = "padded_axes";

Meaning parse_meaning(const JsonValue& value) {
  Meaning meaning;
  for (const auto& [fact, said] : value.members()) {
    if (fact == kPaddedAxes) continue;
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

// In the order of Info.
constexpr std::array kInfoNames{"part", "row", "corner", "extent", "mask"};

void parse_axis(const JsonValue& key, FieldSpec& field) {
  if (!key.is_list()) {
    (field.per == Per::kPart ? field.part_axis.emplace() : field.axis) = parse_index(key);
    return;
  }
  if (key.items().size() != 2 || field.per != Per::kRow)
    key.refuse("an axis, or two such as [0, 1]");
  field.part_axis = parse_index(key.items()[0]);
  field.axis = parse_index(key.items()[1]);
}

void parse_origin_keys(const JsonValue& keys, FieldSpec& field) {
  if (const auto key = keys.find("attribute")) {
    field.attribute = parse_name(*key, "an attribute's name");
    field.dataset = ".";
  }
  if (const auto key = keys.find("dataset")) {
    std::vector<std::string> paths = parse_names(*key, "a dataset's path, or a list of them");
    field.dataset = paths.front();
    if (key->is_list()) field.stacked = std::move(paths);
  }
  if (const auto key = keys.find("per")) {
    if (!key->is_text("part") && !key->is_text("stream")) key->refuse(R"("part" or "stream")");
    field.per = key->is_text("part") ? Per::kPart : Per::kStream;
  }
  if (const auto key = keys.find("values")) field.values = parse_values(*key);
  if (const auto key = keys.find("info")) {
    const auto* name = std::ranges::find(kInfoNames, key->is_text() ? key->text() : "");
    if (name == kInfoNames.end()) key->refuse(R"("part", "row", "corner", "extent" or "mask")");
    field.info = static_cast<Info>(name - kInfoNames.begin());
  }
  if (field.info >= Info::kExtent) field.of = parse_name(keys.at("of"), "a field's name");
  if (const auto key = keys.find("where")) field.where = {parse_reference(*key)};
  if (const auto key = keys.find("offsets")) field.offsets = {parse_reference(*key)};
}

Padding parse_padding(const JsonValue& keys) {
  constexpr std::uint64_t kLongest = std::uint64_t{1} << 40;
  Padding padding;
  if (const auto key = keys.find("ragged"); key && key->is_boolean()) {
    if (key->boolean()) padding.ragged.emplace();
  } else if (key) {
    if (!key->is_number() && (!key->is_list() || key->json().empty()))
      key->refuse("true, or a shape such as [512]");
    padding.ragged.emplace();
    for (const JsonValue& item : key->is_list() ? key->items() : std::vector{*key})
      padding.ragged->push_back(item.whole_number(1, kLongest));
  }
  const auto meaning = keys.find("meaning");
  if (const auto key = meaning ? meaning->find(kPaddedAxes) : std::nullopt) {
    for (const JsonValue& axis : key->items())
      padding.axes |= AxisSet{1} << axis.whole_number(0, 63);
  }
  if (const auto key = keys.find("cut")) padding.cuts = key->boolean();
  if (padding.cuts && padding.ragged.value_or(Shape{}).empty()) {
    throw SpecError(fmt::format(R"("{}" has "cut", but no shape to cut to. Give one as "ragged".)",
                                keys.path()));
  }
  if (const auto key = keys.find("fill")) {
    const std::optional<double> special = special_number_in(key->json());
    if (!key->is_number() && !key->is_boolean() && !special && !key->is_text("edge"))
      key->refuse(R"(a number or "edge")");
    padding.repeats_edge = key->is_text();
    if (key->is_number()) padding.fill = key->number();
    if (key->is_boolean()) padding.fill = key->boolean() ? 1 : 0;
    if (special) padding.fill = *special;
  }
  return padding;
}

void refuse_clashing_keys(const JsonValue& keys, const FieldSpec& field) {
  const auto refuse = [&](std::string_view said, std::initializer_list<const char*> others) {
    for (const char* other : others) {
      if (!keys.find(other)) continue;
      throw SpecError(fmt::format(R"("{}" has {} and "{}", which don't go together. Remove one.)",
                                  keys.path(), said, other));
    }
  };
  const auto of_arrays = {"member", "axis", "decode", "per", "offsets", "ragged"};
  if (!field.attribute.empty()) refuse(R"("attribute")", of_arrays);
  if (!field.reads_files()) {
    const char* said = field.info ? R"("info")" : R"("values")";
    refuse(said, of_arrays);
    refuse(said, {"dataset", "files", "attribute"});
  }
  if (field.info) refuse(R"("info")", {"values", "where", "steps", "classes"});
  if (field.of.empty() && field.info) refuse(R"(this "info")", {"of"});
  if (keys.find("of") && !field.info) keys.at("info");
  if (!field.stacked.empty()) refuse("a list of datasets", {"attribute", "classes"});
  if (field.per == Per::kStream) refuse(R"("per": "stream")", {"axis"});
  if (field.per != Per::kRow) refuse(R"("per")", {"offsets"});
  if (field.part_axis) refuse("two axes", {"offsets"});
  if (field.padding.repeats_edge) refuse(R"("fill": "edge")", {"where"});
}

void add_sample_shaping_keys(const FieldSpec& field, Json& json) {
  if (!field.attribute.empty()) json["attribute"] = field.attribute;
  if (field.per != Per::kRow) json["per"] = field.per == Per::kPart ? "part" : "stream";
  if (field.values) json["values"] = values_json(*field.values);
  if (field.info) json["info"] = kInfoNames.at(static_cast<std::size_t>(*field.info));
  if (!field.of.empty()) json["of"] = field.of;
  if (!field.where.empty()) json["where"] = reference_json(field.where.front());
  if (!field.offsets.empty()) json["offsets"] = reference_json(field.offsets.front());
  const Padding& padding = field.padding;
  if (padding.ragged) json["ragged"] = padding.ragged->empty() ? Json(true) : Json(*padding.ragged);
  if (padding.cuts) json["cut"] = true;
  if (padding.repeats_edge) json["fill"] = "edge";
  if (padding.fill != 0) json["fill"] = number_json(padding.fill);
}

void parse_source_keys(const JsonValue& keys, FieldSpec& field) {
  if (const auto key = keys.find("files")) field.files = parse_files(*key);
  if (const auto key = keys.find("member")) {
    field.members = parse_names(*key, "a member's name or a list of them");
    field.stacks_members = key->is_list();
  }
  if (const auto key = keys.find("axis")) parse_axis(*key, field);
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
  std::vector<std::string_view> keys{"dataset",      "files",   "member",  "axis",      "decode",
                                     "channel_axis", "classes", "meaning", "attribute", "per",
                                     "values",       "where",   "offsets", "ragged",    "cut",
                                     "fill",         "info",    "of"};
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
  parse_origin_keys(value, field);
  parse_source_keys(value, field);
  field.padding = parse_padding(value);
  refuse_clashing_keys(value, field);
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
  Json json = Json::object();
  if (field.reads_files())
    json["dataset"] = field.stacked.empty() ? Json(field.dataset) : Json(field.stacked);
  if (!field.files.empty()) json["files"] = field.files;
  if (!field.members.empty())
    json["member"] = field.stacks_members ? Json(field.members) : Json(field.members[0]);
  if (field.axis != 0) json["axis"] = field.axis;
  if (field.part_axis) {
    json["axis"] = field.per == Per::kPart ? Json(*field.part_axis)
                                           : Json::array({*field.part_axis, field.axis});
  }
  add_sample_shaping_keys(field, json);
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
  for (AxisSet axes = field.padding.ragged ? field.padding.axes : 0; axes != 0; axes &= axes - 1)
    json["meaning"][kPaddedAxes].push_back(std::countr_zero(axes));
  return json;
}

FieldSpec parse_reference(const JsonValue& value) {
  if (!value.is_object()) return parse_field("", value);
  if (!value.find("attribute") && !value.find("values") && !value.find("info"))
    value.at("dataset");  // required
  const auto dataset = value.find("dataset");
  return parse_field(dataset && dataset->is_text() ? dataset->text() : value.path(), value);
}

Json reference_json(const FieldSpec& reference) {
  return reference.name.empty() ? Json(reference.dataset) : field_json(reference);
}

const FieldSpec& field_meant_by(const FieldSpec& reference, std::span<const FieldSpec> fields) {
  const auto named = std::ranges::find(fields, reference.dataset, &FieldSpec::name);
  return reference.name.empty() && named != fields.end() ? *named : reference;
}

}  // namespace stoker
