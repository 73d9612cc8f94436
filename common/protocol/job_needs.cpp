#include "common/protocol/job_needs.hpp"

#include <nlohmann/json.hpp>

#include "common/spec/json_reader.hpp"

namespace stoker {

Json job_needs_json(const JobNeeds& needs) {
  Json gpus = Json::array();
  for (const auto& [uuid, name] : needs.gpus) gpus.push_back({{"uuid", uuid}, {"name", name}});
  return {{"gpus", gpus},
          {"gpu_number", needs.gpu_number ? Json(*needs.gpu_number) : Json()},
          {"cores", needs.cores},
          {"cpus", needs.cpus},
          {"memory", needs.memory_bytes},
          {"output", needs.output}};
}

JobNeeds parse_job_needs(const JsonValue& json) {
  JobNeeds needs{.cores = static_cast<std::uint32_t>(json.at("cores").whole_number()),
                 .memory_bytes = json.at("memory").whole_number(),
                 .output = json.at("output").text()};
  for (const JsonValue& gpu : json.at("gpus").items())
    needs.gpus.push_back({gpu.at("uuid").text(), gpu.at("name").text()});
  if (const auto number = json.find("gpu_number")) needs.gpu_number = number->whole_number();
  for (const JsonValue& cpu : json.at("cpus").items())
    needs.cpus.push_back(static_cast<int>(cpu.whole_number()));
  return needs;
}

}  // namespace stoker
