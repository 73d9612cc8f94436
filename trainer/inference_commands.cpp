#include "trainer/inference_commands.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "client/repack/output_check.hpp"
#include "common/error.hpp"
#include "common/text.hpp"
#include "trainer/fit/scoring.hpp"
#include "trainer/fit/stop_signals.hpp"
#include "trainer/fit/target_fields.hpp"
#include "trainer/ranks/enlist.hpp"
#include "trainer/results/companions.hpp"
#include "trainer/results/output_directory.hpp"
#include "trainer/results/prediction_file.hpp"

namespace stoker::trainer {
namespace {

// What the two commands share. Standard output gets only the result.
class Inference {
 public:
  Inference(const InferenceArguments& arguments, TrainedJob& trained)
      : json_(arguments.json),
        reporter_(DaemonLink::open(), arguments.job_file.string(), alone_),
        resources_(with_targets(trained), reporter_),
        model_(resources_, display_) {
    for (const std::string& warning : resources_.warnings) display_.warn(warning);
  }

  const Resources& resources() const { return resources_; }
  SavedModel& model() { return model_; }
  JobReporter& reporter() { return reporter_; }

  void say(const std::string& line) { display_.say(line); }
  void warn(const std::string& warning) {
    display_.warn(resources_.warnings.emplace_back(warning));
  }

  void print(const std::string& line, const Json& results) {
    Json report{{"on", resources_.test_name},
                {"model", resources_.job.model.file()->string()},
                {"samples", model_.pace().samples},
                {"samples_per_second", model_.pace().samples_per_second()},
                {"warnings", resources_.warnings}};
    report.update(resources_.device_report(model_.has_locked_ring()));
    report.update(results);
    display_.clear_bar();
    print_result(json_ ? dump_json(report, 2) : printable(line), [&] { reporter_.beat(); });
  }

 private:
  const TrainedJob& with_targets(TrainedJob& trained) {
    add_readable_targets(trained, reporter_);
    return trained;
  }

  bool json_;
  ProgressDisplay display_{STDERR_FILENO, Seconds(0.5)};
  Ranks alone_;
  JobReporter reporter_;
  Resources resources_;
  SavedModel model_;
};

// Not even --overwrite replaces the job's data or what training made of it.
void refuse_to_replace_sources(const std::filesystem::path& file, const TrainedJob& trained,
                               const StreamSpec& stream, const std::filesystem::path& job_file,
                               JobReporter& reporter) {
  std::error_code absent;
  if (!exists(file, absent)) return;
  std::vector<std::filesystem::path> sources{job_file};
  const auto add = [&](const auto& paths, const std::filesystem::path& directory) {
    for (const auto& path : paths) sources.push_back(directory / path);
  };
  add(OutputDirectory::results_in(trained.job.output), {});
  add(trained.sources, {});
  add(stream.files, stream.directory);
  for (const FieldSpec& field : stream.fields) add(field.files, stream.directory);
  const auto while_waiting = [&] {
    throw_if_asked_to_stop();
    reporter.beat_while_waiting();
  };
  const auto reads_it = [&](const StreamSpec& spec) {
    return is_read_by(file, spec, reporter.daemon(), {file, while_waiting});
  };
  try {
    if (!is_among_sources(file, sources, reporter.daemon(), stream, {file, while_waiting}) &&
        !reads_it(stream) && std::ranges::none_of(trained.streams, reads_it))
      return;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kStalled) throw;
    throw StalledError(fmt::format("{} Or name a new file with -o: {} may be the job's data.",
                                   error.what(), file.string()));
  }
  throw SpecError(
      fmt::format("{}: is one of the job's own files. Name another with -o.", file.string()));
}

void write_predictions(const InferenceArguments& arguments, const std::filesystem::path& file,
                       bool may_replace) {
  TrainedJob trained = read_trained_job(arguments.job_file, arguments.on, Targets::kUnused);
  PendingFile pending(absolute(file), may_replace);
  Inference inference(arguments, trained);
  const Stream& stream = *inference.resources().test;
  refuse_to_replace_sources(file, trained, stream.spec(), arguments.job_file, inference.reporter());

  PredictionFile predictions(pending, inference.resources().model.network.outputs,
                             stream.sample_count());
  Companions companions(trained, stream.fields(), predictions);
  predictions.lay_out();
  std::uint64_t unusable = 0;
  inference.model().predict([&](const Batch& batch, const SavedModel::Predictions& outputs) {
    predictions.append(batch.indices, outputs);
    companions.append(batch, outputs);
    for (const std::vector<float>& values : outputs) {
      unusable += std::ranges::count_if(values, [](float x) { return !std::isfinite(x); });
    }
  });
  predictions.publish();
  if (unusable > 0) {
    inference.warn(fmt::format("the model overflowed: {} came out as NaN or infinity.",
                               counted(unusable, "value")));
  }

  for (const auto& [name, why] : companions.left_out()) {
    inference.say(fmt::format("left out {}: {}", name, why));
  }
  Json shapes = Json::object();
  std::string listing;
  for (const ArrayOutline& array : predictions.arrays()) {
    shapes[array.name] = array.shape;
    listing +=
        fmt::format("{} {} {}", listing.empty() ? "" : ",", array.name, format_shape(array.shape));
  }
  inference.print(fmt::format("wrote {}:{}", file.string(), listing),
                  {{"output", absolute(file).string()},
                   {"datasets", shapes},
                   {"left_out", companions.left_out()}});
}

}  // namespace

void evaluate(const InferenceArguments& arguments) {
  TrainedJob trained = read_trained_job(arguments.job_file, arguments.on, Targets::kUsed);
  Inference inference(arguments, trained);
  const Scores scores = inference.model().score();
  inference.print(
      fmt::format("{}  {}  {}", trained.on, counted(inference.model().pace().samples, "sample"),
                  format_scores(scores)),
      {{"scores", scores_json(scores)}});
}

// Of the tasks of a launcher that name one file, the first writes it, and the others wait for that.
void predict(const InferenceArguments& arguments, const std::filesystem::path& file,
             bool may_replace, Ranks& ranks) {
  const Json document = read_json_file(arguments.job_file);
  if (is_one_of_several_tasks()) enlist(ranks, document, arguments.job_file, {});
  const DoingScope on_its_own = ranks.doing(Doing::kResting);
  const std::vector<std::string> files = ranks.exchange(absolute(file).lexically_normal());
  const std::vector<std::string> data = ranks.exchange(arguments.on);
  const auto writer =
      static_cast<std::size_t>(std::ranges::find(files, files[ranks.rank()]) - files.begin());
  if (data[writer] != arguments.on) {
    throw SpecError(
        fmt::format("{}: rank {} would write it too, from other data. Give each task its own -o.",
                    file.string(), writer));
  }
  if (writer == ranks.rank()) write_predictions(arguments, file, may_replace);
  ranks.exchange("");
}

}  // namespace stoker::trainer
