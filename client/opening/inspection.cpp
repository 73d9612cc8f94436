#include "client/opening/inspection.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <set>

#include "client/opening/key_guess.hpp"
#include "client/opening/opening.hpp"
#include "common/protocol/documents.hpp"
#include "common/spec/surveyed_fields.hpp"

namespace stoker {
namespace {

// Each is a survey of all the files.
constexpr std::size_t kMostTrials = 6;

// Its plan, or else why it has none.
std::pair<Json, std::string> plan_or_refusal(const auto& open) {
  try {
    return {plan_report(open().plan), ""};
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kSpec && error.kind() != ErrorKind::kData) throw;
    return {nullptr, error.what()};
  }
}

// Files are listed in the order of the paths and globs, each of which gives at least one.
std::vector<std::size_t> origins_of_files(const Json& files, const StreamSpec& spec) {
  std::vector<std::size_t> origins;
  std::set<std::string> matched;
  std::size_t origin = 0;
  for (const Json& file : files) {
    const std::string path = file.at("path");
    const std::string glob = resolve_path(spec.files[origin], spec.directory);
    const bool goes_on =
        matched.empty() ||
        (fnmatch(glob.c_str(), path.c_str(), FNM_PATHNAME) == 0 && !matched.contains(path));
    if (!goes_on && origin + 1 < spec.files.size()) {
      ++origin;
      matched.clear();
    }
    matched.insert(path);
    origins.push_back(origin);
  }
  return origins;
}

// Then the plan without keys has shown that they work.
bool are_default_keys(const Json& keys, const StreamSpec& spec, const Json& plan) {
  const Json& fields = keys.at("fields");
  if (plan.is_null() || keys.size() > 2 || !fields.is_array() ||
      !survey_request(spec).takes_every_row || spec.samples.window || spec.samples.patch ||
      !spec.parts.empty() || fields.size() != plan.at("fields").size() ||
      parse_files(JsonValue(keys.at("files"), "")) != spec.files) {
    return false;
  }
  const std::set<std::string> names(fields.begin(), fields.end());
  return std::ranges::all_of(plan.at("fields").items().begin(), plan.at("fields").items().end(),
                             [&](const auto& field) { return names.contains(field.key()); });
}

// Refuses the last source that the error names, or else all that are dispensable. False if it
// finds none.
bool refuse_culprits(const KeyGuess& guess, const std::string& error, GuessBrief& brief) {
  for (const KeyGuess::Source& source : guess.sources | std::views::reverse) {
    const auto is_named = [&](char before) {
      return error.find(before + source.last_name + '"') != std::string::npos;
    };
    if (is_named('"') || is_named('/')) return brief.refused.emplace(source.name, error).second;
  }
  const std::size_t before = brief.refused.size();
  for (const KeyGuess::Source& source : guess.sources) {
    if (source.is_extra) brief.refused.emplace(source.name, error);
  }
  return brief.refused.size() > before;
}

Json find_keys(const std::shared_ptr<DaemonLink>& daemon, const StreamSpec& spec,
               const StreamOptions& options, const Json& files, const Json& default_plan) {
  Json found{{"keys", nullptr}};
  GuessBrief brief{files, array_sets_in(files), spec.files, origins_of_files(files, spec)};
  std::string first_refusal;
  for (std::size_t trial = 0; trial < kMostTrials; ++trial) {
    const KeyGuess guess = guess_keys(brief);
    if (guess.keys.is_null()) break;
    const auto open = [&] {
      // As they are printed, which may not keep every byte of a name.
      const StreamSpec tried = with_found_keys(spec, Json::parse(dump_json(guess.keys)));
      Crew crew(daemon, tried, options);
      start_surveying(crew, tried);
      return open_stream(crew, tried, Measuring::kSkip);
    };
    const auto [plan, refusal] = are_default_keys(guess.keys, spec, default_plan)
                                     ? std::pair(default_plan, std::string())
                                     : plan_or_refusal(open);
    if (!plan.is_null()) {
      found = {{"keys", guess.keys}, {"keys_sample", guess.sample}, {"keys_plan", plan}};
      Json& left_out = found["keys_leave_out"] = Json::array();
      for (const LeftOut& each : guess.left_out)
        left_out.push_back({{"name", each.name}, {"because", each.because}});
      break;
    }
    if (first_refusal.empty()) first_refusal = refusal;
    if (!refuse_culprits(guess, refusal, brief)) break;
  }
  if (found.at("keys").is_null())
    found["no_keys_because"] = first_refusal.empty() ? "no dataset has numbers." : first_refusal;
  return found;
}

}  // namespace

Json inspect_files(const std::shared_ptr<DaemonLink>& daemon, const StreamSpec& spec,
                   const StreamOptions& options) {
  std::optional<Crew> crew(std::in_place, daemon, spec, options);
  start_surveying(*crew, spec);
  crew->run(WorkKind::kInspect);
  Json files = read_json(crew->segment(kReportSegment));
  const auto [plan, refusal] =
      plan_or_refusal([&] { return open_stream(*crew, spec, Measuring::kSkip); });
  crew.reset();
  Json report{{"files", nullptr}, {"plan", plan}};
  if (plan.is_null()) report["no_plan_because"] = refusal;
  if (spec.fields.empty()) report.update(find_keys(daemon, spec, options, files, plan));
  report["files"] = std::move(files);  // last, since an object that grows copies its members
  return report;
}

StreamSpec with_found_keys(const StreamSpec& given, const Json& keys) {
  StreamSpec spec = parse_stream_spec(JsonValue(keys, ""), given.directory);
  if (given.batch_size != StreamSpec().batch_size) spec.batch_size = given.batch_size;
  spec.shuffle = given.shuffle;
  spec.mixing = given.mixing;
  spec.seed = given.seed;
  spec.memory_bytes = given.memory_bytes;
  spec.workers = given.workers;
  spec.cpus = given.cpus;
  spec.prefetch = given.prefetch;
  spec.hang_timeout = given.hang_timeout;
  spec.give_up_after = given.give_up_after;
  spec.cache = given.cache;
  return spec;
}

Json plan_report(const Plan& plan) {
  Json fields = Json::object();
  for (const FieldPlan& field : plan.delivered()) {
    add_new_member(fields, field.name,
                   {{"shape", field.shape},
                    {"dtype", std::string(dtype_name(field.dtype))},
                    {"reader", field.needs_library ? "libhdf5" : "direct"},
                    {"access", std::string(access_name(field.access))}});
  }
  return {{"name", std::string(plan_name(plan))},
          {"samples", plan.samples.count},
          {"batch_size", plan.batch_size},
          {"fields", fields},
          {"decodes_per_byte", plan.decodes_per_byte},
          {"mixing", plan.order == Order::kPooled ? Json(plan.pools.mixing) : Json()},
          {"workers", plan.workers},
          {"prefetch", plan.prefetch},
          {"memory", plan.memory_bytes},
          {"warnings", plan.warnings}};
}

}  // namespace stoker
