#include "client/repack/output_check.hpp"

#include <nlohmann/json.hpp>

#include "client/link/crew.hpp"
#include "common/protocol/documents.hpp"

namespace stoker {

bool is_among_sources(const std::filesystem::path& output,
                      const std::vector<std::filesystem::path>& sources,
                      std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec,
                      StreamOptions options) {
  Json paths = Json::array();
  for (const std::filesystem::path& source : sources) paths.push_back(absolute(source).string());
  Crew crew(std::move(daemon), spec, std::move(options));
  write_json(crew.segment(kBriefSegment),
             {{"output", absolute(output).string()}, {"sources", std::move(paths)}});
  crew.start(1, "opening");
  crew.run(WorkKind::kCheckOutput);
  return read_json(crew.segment(kReportSegment)).get<bool>();
}

}  // namespace stoker
