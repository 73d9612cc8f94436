#include "trainer/job/edition.hpp"

#include <nlohmann/json.hpp>

#include "common/spec/json_reader.hpp"
#include "trainer/keras/problems.hpp"
#include "trainer/results/checkpoint.hpp"
#include "trainer/results/output_directory.hpp"

namespace stoker::trainer {
namespace {

Json files_as_list(const Json& stream) {
  const Json files = stream.value("files", Json());
  return files.is_string() ? Json::array({files}) : files;
}

}  // namespace

Edition edition_of_run(const std::filesystem::path& output) {
  const auto checkpoints = OutputDirectory::checkpoints_in(output);
  bool is_first = false;
  // Whoever needs the checkpoint will say what is wrong with it.
  Problems().attempt([&] {
    if (checkpoints.empty()) return;
    const std::string model = model_in_checkpoint(checkpoints.front());
    is_first = model.empty() || parse_json_text(model, "").value("edition", Json()) == 1;
  });
  return is_first ? Edition::kFirst : Edition::kCurrent;
}

Json with_rows_said(Json job, const std::filesystem::path& file, Edition edition) {
  // It spells out whatever rows a stream has.
  const bool is_resolved = file.filename() == OutputDirectory::kResolvedJob;
  if (!is_resolved && edition == Edition::kCurrent) return job;
  const auto has = [&](const char* name) { return job.contains(name) && job[name].is_object(); };
  for (const char* name : {"validation", "test"}) {
    if (!has("train") || !has(name) || !job[name].value("rows", Json()).is_null()) continue;
    const Json files = files_as_list(job[name]);
    if (is_resolved || (!files.is_null() && files != files_as_list(job["train"]))) {
      job[name]["rows"] = nullptr;
    } else {
      job[name].erase("rows");
    }
  }
  return job;
}

void say_first_delta(Json& settings) {
  if (!settings.is_structured()) return;
  for (Json& part : settings) say_first_delta(part);
  if (!settings.is_object() || settings.value("class_name", Json()) != "Huber") return;
  if (Json& config = settings["config"]; config.is_object() && config["delta"].is_null()) {
    config["delta"] = 1.0;
  }
}

}  // namespace stoker::trainer
