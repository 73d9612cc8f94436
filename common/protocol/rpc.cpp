#include "common/protocol/rpc.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/spec/stream_spec.hpp"

namespace stoker {
namespace {

// In the order of ErrorKind. A SpecError is the standard's "invalid params".
constexpr std::array kRpcCodes{-32000, -32602, -32001, -32002};

}  // namespace

int rpc_code_of(ErrorKind kind) {
  return kRpcCodes.at(static_cast<std::size_t>(kind));
}

ErrorKind error_kind_of(int rpc_code) {
  const auto* found = std::ranges::find(kRpcCodes, rpc_code);
  return found == kRpcCodes.end() ? ErrorKind::kOther
                                  : static_cast<ErrorKind>(found - kRpcCodes.begin());
}

Json crew_request_json(const CrewRequest& request) {
  Json json{{"name", request.name},
            {"stage", request.stage},
            {"cpus", format_cpu_list(request.cpus)},
            {"give_up_after", request.give_up_after.count()}};
  if (request.stream) json["id"] = *request.stream;
  if (request.hang_timeout) json["hang_timeout"] = request.hang_timeout->count();
  return json;
}

CrewRequest parse_crew_request(const JsonValue& params) {
  CrewRequest request{.name = params.at("name").text(),
                      .stage = params.at("stage").text(),
                      .cpus = parse_cpus(params.at("cpus")),
                      .give_up_after = Seconds(params.at("give_up_after").number())};
  if (const auto id = params.find("id")) request.stream = id->whole_number();
  if (const auto seconds = params.find("hang_timeout")) {
    request.hang_timeout = Seconds(seconds->number());
  }
  return request;
}

Json job_progress_json(const JobProgress& progress) {
  return {{"name", progress.name},
          {"state", progress.state},
          {"device", progress.device},
          {"epoch", progress.epoch},
          {"epochs", progress.epochs},
          {"step", progress.step},
          {"steps", progress.steps},
          {"loss", progress.loss ? Json(*progress.loss) : Json()},
          {"samples_per_second", progress.samples_per_second}};
}

JobProgress parse_job_progress(const JsonValue& params) {
  const auto loss = params.find("loss");
  const auto rate = params.find("samples_per_second");
  return {.name = params.at("name").text(),
          .state = params.at("state").text(),
          .device = params.at("device").text(),
          .epoch = params.at("epoch").whole_number(),
          .epochs = params.at("epochs").whole_number(),
          .step = params.at("step").whole_number(),
          .steps = params.at("steps").whole_number(),
          .loss = loss ? std::optional(loss->number()) : std::nullopt,
          .samples_per_second = rate ? rate->number() : 0};
}

}  // namespace stoker
