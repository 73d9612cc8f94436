#include "common/spec/stream_spec.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <map>
#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>

#include <unordered_set>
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

void parse_rank_key(const JsonValue& value, std::uint32_t least,
                    std::optional<std::uint32_t>& number, StreamSpec& spec) {
  number = parse_count_or_auto(value, least, 1U << 20);
  spec.finds_ranks |= !number;
}

PartNames parse_part_names(const JsonValue& value) {
  constexpr std::string_view kExpected = R"(a pattern such as "data/demo_*", or a list of names)";
  PartNames parts{.is_list = value.is_list()};
  std::unordered_set<std::string> seen;
  for (const JsonValue& item : value.is_list() ? value.items() : std::vector{value}) {
    if (!item.is_text()) item.refuse(kExpected);
    std::string name = std::filesystem::path("/" + item.text() + "/").lexically_normal();
    if (name.size() <= 1) item.refuse(kExpected);
    name = name.substr(1, name.size() - 2);
    if (!seen.insert(name).second)
      throw SpecError(fmt::format(R"("{}" lists "{}" twice. Remove one.)", value.path(), name));
    parts.names.push_back(std::move(name));
  }
  if (parts.empty()) value.refuse(kExpected);
  return parts;
}

std::string parse_cache_directory(const JsonValue& value) {
  if (value.is_boolean() && !value.boolean()) return "";
  if (!value.is_text() || value.text().empty() || value.text().find('\0') != std::string::npos)
    value.refuse("the path of a folder, or false for none");
  return value.text();
}

void apply_keys(const JsonValue& keys, StreamSpec& spec) {
  keys.allow_keys({"files",    "fields",     "rows",         "group",         "split",
                   "split_by", "split_seed", "window",       "batch_size",    "drop_last",
                   "shuffle",  "mixing",     "seed",         "sample_by",     "steps_per_epoch",
                   "rank",     "world_size", "pad",          "memory",        "workers",
                   "cpus",     "prefetch",   "hang_timeout", "give_up_after", "sort",
                   "join",     "parts",      "patch",        "cache_dir",     "cache_size"});
  constexpr std::uint64_t kMostCounted = std::uint64_t{1} << 40;
  if (const auto key = keys.find("files")) spec.files = parse_files(*key);
  if (const auto key = keys.find("fields")) spec.fields = parse_fields(*key);
  if (const auto key = keys.find("parts")) spec.parts = parse_part_names(*key);
  if (const auto key = keys.find("sort")) {
    if (!key->is_text("bytes") && !key->is_text("numeric")) key->refuse(R"("bytes" or "numeric")");
    spec.sort = key->is_text("bytes") ? Sort::kBytes : Sort::kNumeric;
  }
  if (const auto key = keys.find("join")) {
    if (!key->is_text("meaning") && !key->is_text("position"))
      key->refuse(R"("meaning" or "position")");
    spec.joins_by_position = key->is_text("position");
  }
  if (const auto key = keys.find("batch_size")) spec.batch_size = key->whole_number(1, 1U << 31);
  if (const auto key = keys.find("drop_last")) spec.drop_last = key->boolean();
  if (const auto key = keys.find("shuffle")) spec.shuffle = parse_shuffle(*key);
  if (const auto key = keys.find("mixing")) spec.mixing = parse_count_or_auto(*key, 1, 1U << 16);
  if (const auto key = keys.find("seed")) spec.seed = key->whole_number();
  if (const auto key = keys.find("steps_per_epoch")) {
    spec.steps_per_epoch = key->whole_number(1, kMostCounted);
  }
  if (const auto key = keys.find("rank")) parse_rank_key(*key, 0, spec.rank, spec);
  if (const auto key = keys.find("world_size")) parse_rank_key(*key, 1, spec.world_size, spec);
  if (const auto key = keys.find("pad")) spec.pad = key->boolean();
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
  if (const auto key = keys.find("cache_dir")) spec.cache.directory = parse_cache_directory(*key);
  if (const auto key = keys.find("cache_size")) spec.cache.bytes = parse_size(*key);
  apply_sample_keys(keys, spec.samples);
  if (spec.samples.is_weighted() && spec.shuffle == Shuffle::kOff) {
    throw SpecError(R"("sample_by" draws at random, so "shuffle" can't be false. Set it to true.)");
  }
}

// Its rows would be matched with those of other files or parts. `changed` is the key of those.
void refuse_inherited_data(const StreamSpec& spec, const JsonValue& keys,
                           std::string_view changed) {
  const auto refuse = [&](const FieldSpec& field, const char* key) {
    const bool is_beside_parts = field.dataset.starts_with('/') ||
                                 std::ranges::any_of(field.files, [](const std::string& file) {
                                   return file.ends_with(".npy");
                                 });
    if (changed == "parts" && is_beside_parts && field.per == Per::kRow &&
        field.attribute.empty() && !keys.find(key)) {
      throw SpecError(fmt::format(
          R"("{}" lies outside the parts, so its rows don't go with other "parts". Say "{}" again.)",
          field.dataset, key));
    }
    const bool has_files = !field.files.empty() && field.per != Per::kStream && changed == "files";
    if ((!has_files && !field.has_values_by_row()) || keys.find(key)) return;
    throw SpecError(fmt::format(
        R"("{}" has "{}" of its own, which don't go with other "{}" of the stream. Say all of "{}" again, with other "{}" for it.)",
        field.dataset, has_files ? "files" : "values", changed, key,
        has_files ? "files" : "values"));
  };
  for (const FieldSpec& field : spec.fields) {
    refuse(field, "fields");
    for (const FieldSpec& inner : field.where) refuse(inner, "fields");
    for (const FieldSpec& inner : field.offsets) refuse(inner, "fields");
  }
  if (spec.samples.group) refuse(*spec.samples.group, "group");
  if (spec.samples.foreground) refuse(*spec.samples.foreground, "patch");
}

// Rows are counted anew if the parts, their order or the boxes change.
void refuse_renumbered_rows(const StreamSpec& parent, const StreamSpec& derived,
                            const JsonValue& keys) {
  const auto boxes = [](const StreamSpec& spec) {
    const Patch patch = spec.samples.patch.value_or(Patch{});
    return std::tuple(patch.shape, patch.stride, patch.random);
  };
  const char* changed = parent.parts != derived.parts     ? "parts"
                        : boxes(parent) != boxes(derived) ? "patch"
                                                          : "sort";
  const bool is_sorted_anew =
      parent.sort.value_or(Sort::kBytes) != derived.sort.value_or(Sort::kBytes);
  if (parent.parts == derived.parts && boxes(parent) == boxes(derived) &&
      (!is_sorted_anew || keys.find("files")))
    return;
  refuse_inherited_data(derived, keys, changed);
  const SampleSpec& samples = derived.samples;
  if (keys.json().contains("rows") ||
      (!samples.listed_rows && !(samples.row_mask && samples.row_mask->has_values_by_row())))
    return;
  throw SpecError(fmt::format(
      R"(this stream is derived from one with "rows", which don't go with its other "{}". Say its "rows", or null (None in Python) for every row.)",
      changed));
}

std::vector<std::string> resolve_paths(std::vector<std::string> paths,
                                       const std::filesystem::path& directory) {
  for (std::string& path : paths) path = resolve_path(path, directory);
  return paths;
}

void inherit_from(const FieldSpec& parent, const StreamSpec& derived, FieldSpec& field) {
  const bool takes_statistics = field.awaits_statistics() && parent.steps.has_any<Normalize>();
  if (takes_statistics) {
    field.steps.get<Normalize>() = parent.steps.get<Normalize>();
    if (!field.channel_axis) field.channel_axis = parent.channel_axis;
  }
  if (parent.padding.ragged) field.padding.axes |= parent.padding.axes;
  if (!field.classes) field.classes = parent.classes;
  field.has_parent_without_classes = !field.classes && !derived.is_of_first_edition;
  if (!field.meaning.empty()) return;
  field.meaning = parent.meaning;
  if (!parent.column_names.empty()) field.meaning.columns = parent.column_names;
  if (field.column_names.empty()) return;
  const std::vector<std::string> parents = std::exchange(field.meaning.columns, {});
  if (parents.empty() || parents == field.column_names || parent.steps.has_any<Columns>() ||
      derived.joins_by_position)
    return;
  throw SpecError(fmt::format(
      R"(field "{}" has the columns {}, but its parent's are {}. Name the same ones, give the field another name, or set "join" to "position".)",
      field.name, format_names(field.column_names), format_names(parents)));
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
  SampleSpec& samples = spec.samples;
  samples.split.clear();
  samples.balance = samples.weights = std::nullopt;
  if (samples.patch) samples.patch = samples.patch->as_grid();
  if (samples.patch && !samples.patch->above) samples.foreground.reset();
  if (const auto files = keys.find("files")) {
    std::vector<std::string> parents_files = resolve_paths(parent.files, parent.directory);
    if (resolve_paths(parse_files(*files), parent.directory) != parents_files)
      refuse_inherited_data(spec, keys, "files");
    if (parents_files.empty()) samples.clear_rows();
    if (samples.has_rows()) samples.files_of_rows = std::move(parents_files);
  }
  if (samples.has_rows() && keys.json().contains("rows")) {  // even as null
    samples.clear_rows();
    samples.declines_rows = true;
  }
  // The fields that these name may be about to go.
  if (keys.find("fields")) spell_out_references(spec);
  apply_keys(keys, spec);
  refuse_renumbered_rows(parent, spec, keys);
  return spec;
}

void inherit_findings(const StreamSpec& resolved_parent, StreamSpec& derived) {
  std::unordered_map<std::string_view, const FieldSpec*> parents;
  const auto origin_of = [](const FieldSpec& field) {
    return std::tuple(field.dataset, field.attribute, field.members);
  };
  std::map<decltype(origin_of({})), const FieldSpec*> with_classes;
  for (const FieldSpec& field : resolved_parent.fields) {
    parents[field.name] = &field;
    if (field.classes) with_classes.try_emplace(origin_of(field), &field);
  }
  for (FieldSpec& field : derived.fields) {
    if (const auto parent = parents.find(field.name); parent != parents.end()) {
      inherit_from(*parent->second, derived, field);
    } else if (const auto twin = with_classes.find(origin_of(field));
               twin != with_classes.end() && !field.classes) {
      field.classes = twin->second->classes;
    }
  }
}

void spell_out_references(StreamSpec& spec) {
  for (FieldSpec& field : spec.fields) {
    for (FieldSpec& inner : field.where) inner = FieldSpec(field_meant_by(inner, spec.fields));
  }
  for (std::optional<FieldSpec>* reference : spec.samples.references()) {
    if (*reference) *reference = FieldSpec(field_meant_by(**reference, spec.fields));
  }
}

Json stream_spec_json(const StreamSpec& spec) {
  Json json{{"files", spec.files}};
  for (const FieldSpec& field : spec.fields)
    add_new_member(json["fields"], field.name, field_json(field));
  if (!spec.parts.empty())
    json["parts"] = spec.parts.is_list ? Json(spec.parts.names) : Json(spec.parts.names.front());
  if (spec.sort) json["sort"] = spec.sort == Sort::kBytes ? "bytes" : "numeric";
  if (spec.joins_by_position) json["join"] = "position";
  add_sample_keys_to(json, spec.samples);
  json["batch_size"] = spec.batch_size;
  json["drop_last"] = spec.drop_last;
  json["shuffle"] = shuffle_json(spec.shuffle);
  json["mixing"] = spec.mixing ? Json(*spec.mixing) : Json("auto");
  json["seed"] = spec.seed;
  if (spec.steps_per_epoch) json["steps_per_epoch"] = *spec.steps_per_epoch;
  if (spec.rank || spec.finds_ranks) json["rank"] = spec.rank ? Json(*spec.rank) : Json("auto");
  if (spec.world_size) json["world_size"] = *spec.world_size;
  if (!spec.world_size && spec.finds_ranks) json["world_size"] = "auto";
  json["pad"] = spec.pad;
  json["memory"] = spec.memory_bytes;
  json["workers"] = spec.workers ? Json(*spec.workers) : Json("auto");
  if (spec.cpus) json["cpus"] = *spec.cpus;
  json["prefetch"] = spec.prefetch ? Json(*spec.prefetch) : Json("auto");
  json["hang_timeout"] = spec.hang_timeout ? Json(spec.hang_timeout->count()) : Json("auto");
  json["give_up_after"] = spec.give_up_after.count();
  if (const auto& directory = spec.cache.directory)
    json["cache_dir"] = directory->empty() ? Json(false) : Json(*directory);
  if (spec.cache.bytes) json["cache_size"] = *spec.cache.bytes;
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
