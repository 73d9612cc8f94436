#include "trainer/job/job.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "common/error.hpp"
#include "common/text.hpp"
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
      return {kCuda, number};
    }
  }
  value.refuse(R"("auto", "cpu", "cuda" or "cuda:N")");
}

EarlyStopping parse_early_stopping(const JsonValue& keys, const std::vector<ScoreName>& scores) {
  keys.allow_keys({"monitor", "mode", "min_delta", "patience", "baseline", "restore_best_weights",
                   "start_from_epoch"});
  EarlyStopping stopping;
  if (const auto key = keys.find("monitor")) stopping.monitor = key->text();
  const auto score = std::ranges::find(scores, stopping.monitor, &ScoreName::name);
  if (score == scores.end()) {
    std::vector<std::string> names;
    std::ranges::transform(scores, std::back_inserter(names), &ScoreName::name);
    throw SpecError(fmt::format(
        R"("early_stopping" monitors "{}", which this job does not measure. Set "monitor" to )"
        "one of {}{}.",
        stopping.monitor, format_names(names),
        keys.find("monitor") ? "" : R"(, or add "validation")"));
  }
  stopping.higher_is_better = score->higher_is_better;
  if (const auto mode = keys.find("mode"); mode && !mode->is_text("auto")) {
    if (!mode->is_text("min") && !mode->is_text("max")) mode->refuse(R"("auto", "min" or "max")");
    stopping.higher_is_better = mode->is_text("max");
  }
  if (const auto key = keys.find("min_delta")) stopping.min_delta = std::abs(key->number());
  if (const auto key = keys.find("patience")) stopping.patience = key->whole_number();
  if (const auto key = keys.find("baseline")) stopping.baseline = key->number();
  if (const auto key = keys.find("restore_best_weights")) {
    stopping.restore_best_weights = key->boolean();
  }
  if (const auto key = keys.find("start_from_epoch"))
    stopping.start_from_epoch = key->whole_number();
  return stopping;
}

}  // namespace

std::vector<ScoreName> Job::history_names() const {
  const std::vector<ScoreName> of_step = score_names(objective, model.architecture().outputs.names);
  std::vector<ScoreName> names = of_step;
  for (const ScoreName& score : of_step) {
    if (validation) names.push_back({"val_" + score.name, score.higher_is_better});
  }
  return names;
}

Job parse_job(const Json& document, const std::filesystem::path& file) {
  const JsonValue keys(document, "");
  keys.allow_keys({"train", "validation", "test", "model", "inputs", "targets", "loss",
                   "loss_weights", "class_weight", "optimizer", "metrics", "epochs",
                   "early_stopping", "checkpoint_every", "seed", "device", "cpus", "threads",
                   "output"});
  const std::filesystem::path directory = absolute(file).parent_path();
  Job job{ModelSource(keys.at("model"), directory), parse_stream_spec(keys.at("train"), directory)};
  job.train.missing = Missing::kError;
  if (const auto key = keys.find("validation"))
    job.validation = derive_stream_spec(job.train, *key);
  // Its fields are checked by the command, since one that only predicts needs no targets.
  if (const auto key = keys.find("test")) job.test = derive_stream_spec(job.train, *key);

  const Architecture& architecture = job.model.architecture();
  if (const auto shapes = architecture.fixed_input_shapes()) build_model(architecture, *shapes);
  job.inputs = parse_field_names(keys.at("inputs"), architecture.inputs, "inputs");
  job.targets = parse_field_names(keys.at("targets"), architecture.outputs, "outputs");
  require_listed_fields(job, job.train, "train");
  if (job.validation) require_listed_fields(job, *job.validation, "validation");
  job.objective = parse_objective(keys, job.model.compile_config(), architecture.outputs.names);

  if (const auto key = keys.find("epochs")) job.epochs = key->whole_number(1, kMostEpochs);
  if (const auto key = keys.find("early_stopping")) {
    job.early_stopping = parse_early_stopping(*key, job.history_names());
  }
  if (const auto key = keys.find("checkpoint_every")) {
    if (!key->is_number() || key->number() <= 0) key->refuse("a number of seconds above 0");
    job.checkpoint_every = Seconds(key->number());
  }
  if (const auto key = keys.find("seed")) job.seed = key->whole_number();
  if (const auto key = keys.find("device")) job.device = parse_device(*key);
  if (const auto key = keys.find("cpus")) job.cpus = parse_cpus(*key);
  if (const auto key = keys.find("threads"); key && !key->is_text("auto")) {
    job.threads = key->whole_number(1, kMostThreads);
  }
  job.output = output_of_job(document, file);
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
  for (const auto& [key, names] :
       {std::pair("inputs", &job.inputs), std::pair("targets", &job.targets)}) {
    for (const std::string& name : *names) {
      if (std::ranges::count(fields, name) > 0) continue;
      throw SpecError(
          fmt::format(R"("{}" names "{}", which is not a field of "{}". Its fields are {}.)", key,
                      name, stream, format_names(fields)));
    }
  }
}

}  // namespace stoker::trainer
