#include "trainer/job/job.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/job/epoch_keys.hpp"
#include "trainer/keras/built_model.hpp"
#include "trainer/keras/compile_settings.hpp"

namespace stoker::trainer {
namespace {

constexpr std::uint64_t kMostEpochs = 1 << 20;
constexpr std::uint64_t kMostThreads = 1024;

std::vector<std::string> parse_field_names(const JsonValue& value, const Ports& ports,
                                           std::string_view what) {
  std::vector<std::string> fields;
  for (const auto& item : one_for_each(value, ports.names, what)) {
    if (!item) {
      throw SpecError(fmt::format(R"("{}" has no field for the model's "{}". Add one.)",
                                  value.path(), ports.names[fields.size()]));
    }
    fields.push_back(item->text());
  }
  return fields;
}

DeviceChoice parse_device(const JsonValue& value) {
  using enum DeviceChoice::Kind;
  std::string text = value.is_text() ? value.text() : "";
  for (char& letter : text)
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  if (text == "auto") return {kAuto};
  if (text == "cpu") return {kCpu};
  if (text == "cuda") return {kCuda};
  constexpr std::string_view kPrefix = "cuda:";
  if (text.starts_with(kPrefix)) {
    int number = -1;
    const char* end = text.data() + text.size();
    if (std::from_chars(text.data() + kPrefix.size(), end, number).ptr == end && number >= 0) {
      return {kCuda, number, true};
    }
  }
  value.refuse(R"("auto", "cpu", "cuda" or "cuda:N")");
}

Precision parse_precision(const JsonValue& value) {
  const auto* name =
      std::ranges::find_if(kPrecisionNames, [&](auto one) { return value.is_text(one); });
  if (name == kPrecisionNames.end()) value.refuse(R"("float32", "tf32" or "mixed_bfloat16")");
  return static_cast<Precision>(name - kPrecisionNames.begin());
}

// As in Keras, one field serves every output.
std::vector<std::optional<std::string>> parse_sample_weights(const JsonValue& keys,
                                                             const Ports& outputs) {
  const auto value = keys.find("sample_weight");
  if (!value) return {};
  if (keys.find("class_weight")) {
    throw SpecError(
        R"(the job has "sample_weight" and "class_weight", which Keras refuses too. Keep one.)");
  }
  if (value->is_text()) return {outputs.names.size(), value->text()};
  if (!value->is_list() && !value->is_object())
    value->refuse("a field's name, or one for each output");
  std::vector<std::optional<std::string>> fields;
  for (const auto& item : one_for_each(*value, outputs.names, "outputs")) {
    fields.push_back(item && !item->json().is_null() ? std::optional(item->text()) : std::nullopt);
  }
  return fields;
}

// What goes by the model's inputs and outputs. False if the objective is wrong.
bool parse_ports_and_scores(const JsonValue& keys, Job& job, Problems& problems) {
  const Architecture& model = job.model.architecture();
  problems.attempt([&] {
    if (const auto shapes = model.fixed_input_shapes()) build_model(model, *shapes, job.precision);
  });
  problems.attempt(
      [&] { job.inputs = parse_field_names(keys.at("inputs"), model.inputs, "inputs"); });
  problems.attempt(
      [&] { job.targets = parse_field_names(keys.at("targets"), model.outputs, "outputs"); });
  problems.attempt([&] { job.sample_weights = parse_sample_weights(keys, model.outputs); });
  problems.attempt([&] {
    require_listed_fields(job, job.train, "train");
    if (job.validation) require_listed_fields(job, *job.validation, "validation");
  });
  job.continues_optimizer =
      job.edition != Edition::kFirst && !keys.find("optimizer") && job.model.has_optimizer();
  const bool has_objective = problems.attempt([&] {
    job.objective = parse_objective(keys, job.model.compile_config(), model.outputs.names);
    for (std::size_t i = 0; i < job.sample_weights.size(); ++i) {
      job.objective.outputs[i].has_sample_weights = job.sample_weights[i].has_value();
    }
  });
  if (!has_objective || job.validation.has_value() != keys.find("validation").has_value()) {
    return has_objective;
  }
  if (const auto key = keys.find("early_stopping")) {
    problems.attempt([&] { job.early_stopping = parse_early_stopping(*key, job); });
  }
  if (const auto key = keys.find("reduce_lr_on_plateau")) {
    problems.attempt([&] { job.reduce_lr_on_plateau = parse_plateau_rule(*key, job); });
  }
  return true;
}

void parse_settings(const JsonValue& keys, Job& job, Problems& problems) {
  const auto read = [&](std::string_view name, const std::function<void(const JsonValue&)>& take) {
    if (const auto key = keys.find(name)) problems.attempt([&] { take(*key); });
  };
  read("epochs", [&](const JsonValue& key) { job.epochs = key.whole_number(1, kMostEpochs); });
  read("keep_models", [&](const JsonValue& key) { job.keep_models = parse_keep_models(key); });
  read("tensorboard", [&](const JsonValue& key) { job.tensorboard = key.boolean(); });
  read("checkpoint_every", [&](const JsonValue& key) {
    if (!key.is_number() || key.number() <= 0) key.refuse("a number of seconds above 0");
    job.checkpoint_every = Seconds(key.number());
  });
  read("precision", [&](const JsonValue& key) { job.precision = parse_precision(key); });
  read("seed", [&](const JsonValue& key) { job.seed = key.whole_number(); });
  read("device", [&](const JsonValue& key) { job.device = parse_device(key); });
  read("cpus", [&](const JsonValue& key) { job.cpus = parse_cpus(key); });
  read("threads", [&](const JsonValue& key) {
    if (!key.is_text("auto")) job.threads = key.whole_number(1, kMostThreads);
  });
}

}  // namespace

std::vector<std::string> Job::weight_fields() const {
  std::vector<std::string> fields;
  for (const auto& field : sample_weights) {
    if (field && !targets.empty()) fields.push_back(*field);
  }
  return fields;
}

std::vector<ScoreName> Job::history_names() const {
  const std::vector<ScoreName> of_step = score_names(objective, model.architecture().outputs.names);
  std::vector<ScoreName> names = of_step;
  for (const ScoreName& score : of_step) {
    if (validation) names.push_back({"val_" + score.name, score.higher_is_better});
  }
  return names;
}

Job parse_job(const Json& document, const std::filesystem::path& file, const KeptModel& kept,
              Edition edition) {
  const Json today = with_rows_said(document, file, edition);
  const JsonValue keys(today, "");
  if (!keys.is_object()) keys.refuse("an object");
  Problems problems;
  problems.attempt([&] {
    keys.allow_keys({"train",
                     "validation",
                     "test",
                     "model",
                     "inputs",
                     "targets",
                     "loss",
                     "loss_weights",
                     "class_weight",
                     "sample_weight",
                     "precision",
                     "optimizer",
                     "metrics",
                     "epochs",
                     "validation_freq",
                     "early_stopping",
                     "reduce_lr_on_plateau",
                     "keep_models",
                     "tensorboard",
                     "checkpoint_every",
                     "seed",
                     "device",
                     "cpus",
                     "threads",
                     "output"});
  });
  const std::filesystem::path directory = absolute(file).parent_path();
  Job job;
  problems.attempt([&] { job.model = ModelSource(keys.at("model"), directory, problems, kept); });
  job.edition = edition;
  if (edition == Edition::kFirst) job.model.amend(say_first_delta);
  if (problems.attempt([&] { job.train = parse_stream_spec(keys.at("train"), directory); })) {
    job.train.missing = Missing::kError;
    job.train.is_of_first_edition = edition == Edition::kFirst;
    // The fields of "test" are checked by the command: one that only predicts needs no targets.
    for (const auto& stream : {std::pair("validation", &job.validation), {"test", &job.test}}) {
      const auto key = keys.find(stream.first);
      if (key) problems.attempt([&] { *stream.second = derive_stream_spec(job.train, *key); });
    }
  }
  if (const auto key = keys.find("validation_freq")) {
    problems.attempt([&] {
      job.validation_freq = parse_validation_freq(*key);
      if (job.validation_freq.is_every_epoch() || keys.find("validation")) return;
      throw SpecError(
          R"(the job has "validation_freq" but no "validation". Add one, or remove the key.)");
    });
  }
  parse_settings(keys, job, problems);
  if (job.model.architecture().layers.empty() || !parse_ports_and_scores(keys, job, problems)) {
    problems.attempt([&] { review_objective(keys, job.model.compile_config()); });
  }
  problems.attempt([&] { job.output = output_of_job(document, file); });
  problems.throw_if_any();
  return job;
}

std::filesystem::path output_of_job(const Json& document, const std::filesystem::path& file) {
  const auto output = JsonValue(document, "").find("output");
  if (output && output->text().empty()) output->refuse("a directory's path");
  return resolve_path(output ? output->text() : "runs/" + file.stem().string(),
                      absolute(file).parent_path());
}

void require_listed_fields(const Job& job, const StreamSpec& spec, std::string_view stream) {
  std::vector<std::string> names;
  std::ranges::transform(spec.fields, std::back_inserter(names), &FieldSpec::name);
  if (!names.empty()) require_fields(job, names, stream);
}

void drop_ranks(StreamSpec& spec) {
  spec.rank = 0;
  spec.world_size = 1;
  spec.finds_ranks = false;
}

void require_fields(const Job& job, const std::vector<std::string>& fields,
                    std::string_view stream) {
  const std::vector<std::string> weights = job.weight_fields();
  for (const auto& [key, names] :
       {std::pair("inputs", &job.inputs), {"targets", &job.targets}, {"sample_weight", &weights}}) {
    for (const std::string& name : *names) {
      if (std::ranges::count(fields, name) > 0) continue;
      throw SpecError(
          fmt::format(R"("{}" names "{}", which is not a field of "{}". Its fields are {}.)", key,
                      name, stream, format_names(fields)));
    }
  }
}

}  // namespace stoker::trainer
