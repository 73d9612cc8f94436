#include "cli/stream_arguments.hpp"

#include <nlohmann/json.hpp>

namespace stoker {

// By its name, since only workers may touch what could be a data file.
bool StreamArguments::is_job() const {
  if (paths.size() != 1) return false;
  const std::filesystem::path extension = std::filesystem::path(paths.front()).extension();
  return extension == ".json" || extension == ".JSON" || extension == ".jsonc";
}

StreamSpec stream_spec_from(const StreamArguments& arguments) {
  Json keys{{"files", arguments.paths}};
  std::filesystem::path directory;
  std::string key_path;
  if (arguments.is_job()) {
    const std::filesystem::path job_path = arguments.paths.front();
    const Json job = read_json_file(job_path);
    const JsonValue top(job, "");
    const JsonValue stream = top.find("files") ? top : top.at("train");
    if (!stream.is_object()) stream.refuse("an object");
    keys = stream.json();
    key_path = stream.path();
    directory = job_path.parent_path();
  }
  if (!arguments.fields.empty()) keys["fields"] = arguments.fields;
  for (const auto& [key, text] : arguments.keys) {
    if (text.empty()) continue;
    const Json value = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    keys[key] = value.is_discarded() || key == "cpus" ? Json(text) : value;
  }
  return parse_stream_spec(JsonValue(keys, key_path), directory);
}

}  // namespace stoker
