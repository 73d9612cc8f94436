#include "common/protocol/findings.hpp"

#include <nlohmann/json.hpp>

#include "common/os/process.hpp"
#include "common/os/socket.hpp"
#include "common/spec/json_reader.hpp"

namespace stoker {

void send_finding(const Finding& finding) {
  send_some(kFirstPassedDescriptor,
            dump_json(Json::array({finding.name, finding.found, finding.advice})) + '\n');
}

Finding parse_finding(std::string_view line) {
  const Json texts = parse_json_text(line, "a finding");
  return {texts.at(0), texts.at(1), texts.at(2)};
}

}  // namespace stoker
