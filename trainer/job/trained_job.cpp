#include "trainer/job/trained_job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "common/error.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {
namespace {

std::filesystem::path result_in(const std::filesystem::path& output, std::string_view name) {
  std::error_code unknown;
  if (exists(output / name, unknown) || unknown) return output / name;
  throw SpecError(fmt::format("{}: has no {}. Run `stoker train` on this job for an epoch first.",
                              output.string(), name));
}

bool is_used(const Job& job, const FieldSpec& field) {
  return std::ranges::count(job.inputs, field.name) + std::ranges::count(job.targets, field.name) +
             std::ranges::count(job.weight_fields(), field.name) >
         0;
}

void keep_used_fields(const Job& job, StreamSpec& spec) {
  spell_out_references(spec);
  std::set<std::string> subjects;  // of an extent or a mask
  for (const FieldSpec& field : spec.fields) {
    if (is_used(job, field)) subjects.insert(field.of);
  }
  for (const std::optional<FieldSpec>* reference : spec.samples.references()) {
    if (*reference) subjects.insert((*reference)->of);
  }
  std::erase_if(spec.fields, [&](const FieldSpec& field) {
    return !is_used(job, field) && !subjects.contains(field.name);
  });
}

// A stream without "fields" has every dataset, and other files may have more or fewer.
void list_fields_as_trained(const StreamSpec& trained, StreamSpec& spec) {
  if (!spec.fields.empty()) return;
  for (const FieldSpec& field : trained.fields) spec.fields.push_back({field.name, field.dataset});
}

// Without the keys that opening a stream fills in.
Json treatment_of(FieldSpec field) {
  field.files.clear();
  field.classes.reset();
  field.meaning = {};
  field.padding.axes = 0;
  field.steps.get<Reshape>().reset();
  field.steps.get<Cast>().reset();
  return field_json(field);
}

std::vector<std::string> changes_since(const StreamSpec& trained, const Job& job) {
  std::vector<std::string> warnings;
  for (const FieldSpec& field : job.train.fields) {
    const auto then = std::ranges::find(trained.fields, field.name, &FieldSpec::name);
    if (!is_used(job, field)) continue;
    if (then != trained.fields.end() && treatment_of(*then) == treatment_of(field)) continue;
    warnings.push_back(fmt::format(
        R"("train.fields.{}" has changed since the model was trained; {} has it as it was.)",
        field.name, OutputDirectory::kResolvedJob));
  }
  return warnings;
}

// Every row of the file, read as the training files were.
StreamSpec stream_over_file(const Job& job, const std::string& file) {
  StreamSpec parent = job.train;
  keep_used_fields(job, parent);
  parent.files.clear();
  // Those of a constant go with any data, and still start at the job file.
  const auto anchor_files = [&](FieldSpec& field) {
    for (std::string& path : field.files) path = resolve_path(path, parent.directory);
  };
  for (FieldSpec& field : parent.fields) {
    anchor_files(field);
    std::ranges::for_each(field.where, anchor_files);
  }
  parent.directory = std::filesystem::current_path();
  parent.samples.split_by.reset();
  if (!parent.samples.window) parent.samples.group.reset();
  const Json keys{{"files", file}};
  try {
    return derive_stream_spec(parent, JsonValue(keys, "--on"));
  } catch (const SpecError& error) {
    throw SpecError(
        fmt::format(R"(--on {}: {} Do so in "test", and use --on test.)", file, error.what()));
  }
}

StreamSpec named_stream(const Job& job, const std::string& name, const StreamSpec& trained) {
  std::optional<StreamSpec> spec = name == "test" ? job.test : job.validation;
  if (!spec) {
    throw SpecError(
        fmt::format(R"(the job has no "{}". Add one, or name a file with --on.)", name));
  }
  list_fields_as_trained(trained, *spec);
  inherit_findings(trained, *spec);
  require_listed_fields(job, *spec, name);
  keep_used_fields(job, *spec);
  return *spec;
}

StreamSpec stream_to_run_over(const TrainedJob& result, const Job& job, const StreamSpec& trained) {
  return result.is_on_file() ? stream_over_file(job, result.on)
                             : named_stream(job, result.on, trained);
}

const FieldSpec& field_named(const StreamSpec& spec, const std::string& name) {
  const auto field = std::ranges::find(spec.fields, name, &FieldSpec::name);
  if (field != spec.fields.end()) return *field;
  throw SpecError(fmt::format(R"(there is no field "{}".)", name));
}

TrainedTarget find_target(const TrainedJob& result, const std::string& name,
                          const StreamSpec& trained, const std::string& trained_name) {
  TrainedTarget target{name, field_named(trained, trained_name)};
  Job job = result.job;
  job.targets = {name};
  job.sample_weights.clear();
  try {
    const FieldSpec& today = field_named(job.train, name);
    if (name != trained_name || treatment_of(today) != treatment_of(target.trained)) {
      throw SpecError(fmt::format(R"("{}" has changed since the model was trained.)", name));
    }
    target.is_reshaped = today.steps.has_any<Reshape>();
    target.field = field_named(stream_to_run_over(result, job, trained), name);
  } catch (const SpecError& error) {
    target.why_absent = error.what();
  }
  return target;
}

void add_sources(const Json& keys, const std::filesystem::path& directory,
                 std::vector<std::filesystem::path>& sources) {
  if (!keys.is_object()) return;
  for (const auto& [key, value] : keys.items()) {
    if (key != "model") add_sources(value, directory, sources);
    if (key != "model" && key != "files") continue;
    for (const Json& name : value) {  // a string is its own only item
      if (name.is_string() && !value.is_object())
        sources.push_back(resolve_path(name.get<std::string>(), directory));
    }
  }
}

}  // namespace

TrainedJob read_trained_job(const std::filesystem::path& job_file, std::string on,
                            Targets targets) {
  Json document = read_json_file(job_file);
  const std::filesystem::path output = output_of_job(document, job_file);
  std::vector<std::filesystem::path> sources;
  add_sources(document, absolute(job_file).parent_path(), sources);
  // They may watch a metric or a stream that has since been removed.
  for (const char* key : {"early_stopping", "reduce_lr_on_plateau", "validation_freq"}) {
    document.erase(key);
  }
  document["model"] = result_in(output, OutputDirectory::kModel).string();
  Job job = parse_job(document, job_file, {}, edition_of_run(output));
  std::vector<std::string> unused_targets;
  if (targets == Targets::kUnused) unused_targets = std::exchange(job.targets, {});

  const Json resolved = read_json_file(result_in(output, OutputDirectory::kResolvedJob));
  const StreamSpec trained = parse_stream_spec(JsonValue(resolved, "").at("train"), output);
  add_sources(resolved, output, sources);
  list_fields_as_trained(trained, job.train);
  inherit_findings(trained, job.train);
  require_listed_fields(job, job.train, "train");
  std::vector<std::string> warnings = changes_since(trained, job);

  if (on.empty()) on = job.validation && !job.test ? "validation" : "test";
  std::vector<StreamSpec> streams{job.train, trained};
  if (job.validation) streams.push_back(*job.validation);
  if (job.test) streams.push_back(*job.test);
  TrainedJob result{std::move(job), on, std::move(warnings), std::move(sources),
                    std::move(streams)};
  StreamSpec spec = stream_to_run_over(result, result.job, trained);
  const std::vector<JsonValue> trained_targets = JsonValue(resolved, "").at("targets").items();
  for (std::size_t i = 0; i < std::min(unused_targets.size(), trained_targets.size()); ++i) {
    result.targets.push_back(
        find_target(result, unused_targets[i], trained, trained_targets[i].text()));
  }
  drop_ranks(spec);
  if (targets == Targets::kUnused) {
    spec.shuffle = Shuffle::kOff;
    spec.drop_last = false;
    spec.steps_per_epoch.reset();
    spec.samples.balance = spec.samples.weights = std::nullopt;
  }
  spec.is_single_pass = spec.shuffle == Shuffle::kOff;
  result.job.test = std::move(spec);
  result.job.validation.reset();
  return result;
}

}  // namespace stoker::trainer
