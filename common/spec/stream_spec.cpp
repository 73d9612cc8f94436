#include "common/spec/stream_spec.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

// "2GB", "2 GiB", "1.5g". A bare letter is binary, as in Docker and Slurm.
std::optional<double> parse_size_text(std::string text) {
  std::erase_if(text, [](unsigned char character) { return std::isspace(character) != 0; });
  for (char& character : text) {
    character = static_cast<char>(std::tolower(static_cast<unsigned char>(character)));
  }
  double number = 0;
  const auto [unit_start, status] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (status != std::errc{}) return std::nullopt;
  const std::string_view unit(unit_start);
  if (unit.empty() || unit == "b") return number;
  const std::size_t power = std::string_view("kmgt").find(unit.front());
  const std::string_view suffix = unit.substr(1);
  if (power == std::string_view::npos || !(suffix.empty() || suffix == "b" || suffix == "ib")) {
    return std::nullopt;
  }
  return number * std::pow(suffix == "b" ? 1000.0 : 1024.0, static_cast<double>(power + 1));
}

std::uint64_t parse_size(const JsonValue& value) {
  std::optional<double> bytes;
  if (value.is_number()) bytes = value.number();
  if (value.is_text()) bytes = parse_size_text(value.text());
  if (!bytes || !(*bytes >= 1 && *bytes <= 0x1p48))
    value.refuse(R"(a size such as "512MiB" or "2GB")");
  return static_cast<std::uint64_t>(*bytes);
}

Seconds parse_seconds(const JsonValue& value) {
  if (!value.is_number() || value.number() <= 0) value.refuse("a number of seconds above 0");
  return Seconds(value.number());
}

std::optional<std::uint32_t> parse_count_or_auto(const JsonValue& value, std::uint32_t least,
                                                 std::uint32_t most) {
  if (value.is_text("auto")) return std::nullopt;
  if (!value.is_number()) value.refuse("a whole number or \"auto\"");
  return value.whole_number(least, most);
}

Shuffle parse_shuffle(const JsonValue& value) {
  if (value.is_boolean()) return value.boolean() ? Shuffle::kAuto : Shuffle::kOff;
  if (value.is_text("global")) return Shuffle::kGlobal;
  if (value.is_text("pooled")) return Shuffle::kPooled;
  value.refuse(R"(true, false, "global" or "pooled")");
}

Json shuffle_json(Shuffle shuffle) {
  if (shuffle == Shuffle::kGlobal) return "global";
  if (shuffle == Shuffle::kPooled) return "pooled";
  return shuffle == Shuffle::kAuto;
}

std::string parse_name(const JsonValue& value, std::string_view expected) {
  if (!value.is_text() || value.text().empty() || value.text().find('\0') != std::string::npos) {
    value.refuse(expected);
  }
  return value.text();
}

std::vector<std::string> parse_files(const JsonValue& value) {
  constexpr std::string_view kExpected = "a path, a glob or a list of them";
  std::vector<std::string> files;
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value}) {
    files.push_back(parse_name(item, kExpected));
  }
  if (files.empty()) value.refuse(kExpected);
  return files;
}

FieldSpec parse_field(const std::string& name, const JsonValue& value) {
  if (!value.is_object()) return {name, parse_name(value, "a dataset's path or an object")};
  value.allow_keys(
      {"dataset", "scale", "offset", "shape", "dtype"},
      {"files", "member", "axis", "decode", "columns", "steps", "missing", "normalize", "one_hot"});
  const auto dataset = value.find("dataset");
  FieldSpec field{name, dataset ? parse_name(*dataset, "a dataset's path") : name};
  if (const auto scale = value.find("scale")) field.scale = scale->number();
  if (const auto offset = value.find("offset")) field.offset = offset->number();
  if (const auto shape = value.find("shape")) {
    field.shape.emplace();
    for (const JsonValue& extent : shape->items()) field.shape->push_back(extent.whole_number());
  }
  if (const auto dtype = value.find("dtype")) {
    field.dtype = dtype_named(dtype->text());
    if (!field.dtype) dtype->refuse("one of " + format_names(dtype_names()));
  }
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

void apply_keys(const JsonValue& keys, StreamSpec& spec) {
  keys.allow_keys(
      {"files", "fields", "batch_size", "drop_last", "shuffle", "mixing", "seed", "steps_per_epoch",
       "memory", "workers", "cpus", "prefetch", "hang_timeout", "give_up_after"},
      {"rows", "group", "split", "split_by", "split_seed", "window", "sample_by", "rank",
       "world_size", "pad"});
  constexpr std::uint64_t kMostCounted = std::uint64_t{1} << 40;
  if (const auto key = keys.find("files")) spec.files = parse_files(*key);
  if (const auto key = keys.find("fields")) spec.fields = parse_fields(*key);
  if (const auto key = keys.find("batch_size")) spec.batch_size = key->whole_number(1, 1U << 31);
  if (const auto key = keys.find("drop_last")) spec.drop_last = key->boolean();
  if (const auto key = keys.find("shuffle")) spec.shuffle = parse_shuffle(*key);
  if (const auto key = keys.find("mixing")) spec.mixing = parse_count_or_auto(*key, 1, 1U << 16);
  if (const auto key = keys.find("seed")) spec.seed = key->whole_number();
  if (const auto key = keys.find("steps_per_epoch")) {
    spec.steps_per_epoch = key->whole_number(1, kMostCounted);
  }
  if (const auto key = keys.find("memory")) spec.memory_bytes = parse_size(*key);
  if (const auto key = keys.find("workers"))
    spec.workers = parse_count_or_auto(*key, 0, kMostWorkers);
  if (const auto key = keys.find("cpus")) spec.cpus = parse_cpus(*key);
  if (const auto key = keys.find("prefetch")) {
    spec.prefetch = parse_count_or_auto(*key, 0, kMostPrefetch);
  }
  if (const auto key = keys.find("hang_timeout")) {
    spec.hang_timeout = key->is_text("auto") ? std::nullopt : std::optional(parse_seconds(*key));
  }
  if (const auto key = keys.find("give_up_after")) spec.give_up_after = parse_seconds(*key);
}

Json field_json(const FieldSpec& field) {
  Json json{{"dataset", field.dataset}};
  if (field.scale) json["scale"] = *field.scale;
  if (field.offset) json["offset"] = *field.offset;
  if (field.shape) json["shape"] = *field.shape;
  if (field.dtype) json["dtype"] = std::string(dtype_name(*field.dtype));
  return json;
}

}  // namespace

StreamSpec parse_stream_spec(const JsonValue& keys, const std::filesystem::path& directory) {
  StreamSpec spec;
  spec.directory = directory.empty() ? std::filesystem::current_path() : absolute(directory);
  apply_keys(keys, spec);
  keys.at("files");  // required
  return spec;
}

StreamSpec derive_stream_spec(const StreamSpec& parent, const JsonValue& keys) {
  StreamSpec spec = parent;
  spec.shuffle = Shuffle::kOff;
  spec.steps_per_epoch.reset();
  spec.drop_last = false;
  spec.memory_bytes = StreamSpec{}.memory_bytes;
  apply_keys(keys, spec);
  return spec;
}

Json stream_spec_json(const StreamSpec& spec) {
  Json json{{"files", spec.files}};
  for (const FieldSpec& field : spec.fields) json["fields"][field.name] = field_json(field);
  json["batch_size"] = spec.batch_size;
  json["drop_last"] = spec.drop_last;
  json["shuffle"] = shuffle_json(spec.shuffle);
  json["mixing"] = spec.mixing ? Json(*spec.mixing) : Json("auto");
  json["seed"] = spec.seed;
  if (spec.steps_per_epoch) json["steps_per_epoch"] = *spec.steps_per_epoch;
  json["memory"] = spec.memory_bytes;
  json["workers"] = spec.workers ? Json(*spec.workers) : Json("auto");
  if (spec.cpus) json["cpus"] = *spec.cpus;
  json["prefetch"] = spec.prefetch ? Json(*spec.prefetch) : Json("auto");
  json["hang_timeout"] = spec.hang_timeout ? Json(spec.hang_timeout->count()) : Json("auto");
  json["give_up_after"] = spec.give_up_after.count();
  return json;
}

CpuList parse_cpus(const JsonValue& value) {
  std::string text = value.is_text() ? value.text() : "";
  if (value.is_list()) {
    for (const JsonValue& item : value.items()) {
      text += fmt::format("{}{}", text.empty() ? "" : ",", item.whole_number());
    }
  }
  if (auto cpus = parse_cpu_list(text)) return *cpus;
  value.refuse("a list of core numbers, or text such as \"2-5,8\"");
}

std::filesystem::path resolve_path(const std::string& path,
                                   const std::filesystem::path& directory) {
  const char* home = std::getenv("HOME");
  if (home != nullptr && (path == "~" || path.starts_with("~/"))) return home + path.substr(1);
  // Not lexically_normal: dropping ".." after a symbolic link would name another file.
  std::filesystem::path resolved;
  for (const auto& part : directory / path) {
    if (part != ".") resolved /= part;
  }
  return resolved;
}

}  // namespace stoker
