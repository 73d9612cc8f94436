#include "client/repack/output_check.hpp"

#include <nlohmann/json.hpp>

#include "client/link/crew.hpp"
#include "client/opening/opening.hpp"
#include "common/error.hpp"
#include "common/protocol/documents.hpp"

namespace stoker {
namespace {

// The files that the crew has surveyed count as sources too.
bool check_output(Crew& crew, const std::filesystem::path& output, Json sources) {
  crew.allocate(kBriefSegment, 0);
  write_json(crew.segment(kBriefSegment),
             {{"output", absolute(output).string()}, {"sources", std::move(sources)}});
  crew.start(1, "opening");
  crew.run(WorkKind::kCheckOutput);
  return read_json(crew.segment(kReportSegment)).get<bool>();
}

}  // namespace

bool is_among_sources(const std::filesystem::path& output,
                      const std::vector<std::filesystem::path>& sources,
                      std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec,
                      StreamOptions options) {
  Json paths = Json::array();
  for (const std::filesystem::path& source : sources) paths.push_back(absolute(source).string());
  Crew crew(std::move(daemon), spec, std::move(options));
  return check_output(crew, output, std::move(paths));
}

bool is_read_by(const std::filesystem::path& output, const StreamSpec& spec,
                std::shared_ptr<DaemonLink> daemon, StreamOptions options) {
  Crew crew(std::move(daemon), spec, std::move(options));
  try {
    start_surveying(crew, spec);
    run_survey(crew, spec);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kSpec || error.kind() == ErrorKind::kData) return false;
    throw;
  }
  return check_output(crew, output, Json::array());
}

}  // namespace stoker
