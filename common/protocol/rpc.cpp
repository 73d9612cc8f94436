#include "common/protocol/rpc.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/shm/joint_work.hpp"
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
            {"are_cpus_told", request.are_cpus_told},
            {"local_rank", request.local.rank},
            {"local_ranks", request.local.ranks},
            {"ranks_on_machine", request.local.ranks_on_machine},
            {"workers", request.size.workers},
            {"prefetch", request.size.prefetch},
            {"are_workers_auto", request.size.are_workers_auto},
            {"is_prefetch_auto", request.size.is_prefetch_auto},
            {"most_auto_workers", request.size.most_auto_workers},
            {"most_prefetch", request.size.most_prefetch},
            {"decodes_per_byte", request.size.decodes_per_byte},
            {"give_up_after", request.give_up_after.count()}};
  if (!request.shared_fields.empty())
    json.update({{"sharer", request.sharer}, {"shared_fields", request.shared_fields}});
  if (request.node) json["node"] = *request.node;
  if (request.stream) json["id"] = *request.stream;
  if (request.hang_timeout) json["hang_timeout"] = request.hang_timeout->count();
  return json;
}

CrewRequest parse_crew_request(const JsonValue& params) {
  const auto count = [&](const char* key) {
    return static_cast<std::uint32_t>(params.at(key).whole_number(0, 1 << 20));
  };
  CrewRequest request{
      .name = params.at("name").text(),
      .stage = params.at("stage").text(),
      .cpus = parse_cpus(params.at("cpus")),
      .are_cpus_told = params.at("are_cpus_told").boolean(),
      .local = {count("local_rank"), count("local_ranks"), std::max(count("ranks_on_machine"), 1U)},
      .size = {.workers = count("workers"),
               .prefetch = count("prefetch"),
               .are_workers_auto = params.at("are_workers_auto").boolean(),
               .is_prefetch_auto = params.at("is_prefetch_auto").boolean(),
               .most_auto_workers = count("most_auto_workers"),
               .most_prefetch = count("most_prefetch"),
               .decodes_per_byte = params.at("decodes_per_byte").number()},
      .give_up_after = Seconds(params.at("give_up_after").number())};
  if (const auto segments = params.find("shared_fields")) {
    request.sharer = params.at("sharer").whole_number(0, JointWork::kSharers - 1);
    for (const JsonValue& names : segments->items()) {
      std::vector<std::string>& fields = request.shared_fields.emplace_back();
      for (const JsonValue& name : names.items()) fields.push_back(name.text());
    }
  }
  if (params.find("node")) request.node = static_cast<int>(count("node"));
  if (const auto id = params.find("id")) request.stream = id->whole_number();
  if (const auto seconds = params.find("hang_timeout")) {
    request.hang_timeout = Seconds(seconds->number());
  }
  return request;
}

Json crew_placement_json(const CrewPlacement& placement) {
  return {{"id", placement.stream},
          {"cpus", placement.cpus},
          {"node", placement.node ? Json(*placement.node) : Json()}};
}

CrewPlacement parse_crew_placement(const Json& result) {
  const Json& node = result.at("node");
  return {result.at("id").get<std::uint64_t>(), result.at("cpus").get<std::vector<int>>(),
          node.is_number() ? std::optional(node.get<int>()) : std::nullopt};
}

Json trainer_request_json(const TrainerRequest& request) {
  Json json{{"allowed", format_cpu_list(request.allowed)},
            {"computes_on_host", request.computes_on_host}};
  if (request.node) json["node"] = *request.node;
  if (request.cpus) json["cpus"] = format_cpu_list(*request.cpus);
  if (request.threads) json["threads"] = *request.threads;
  if (request.worker_cpus) json["worker_cpus"] = format_cpu_list(*request.worker_cpus);
  if (request.workers) json["workers"] = *request.workers;
  return json;
}

TrainerRequest parse_trainer_request(const JsonValue& params) {
  TrainerRequest request{parse_cpus(params.at("allowed")), params.at("computes_on_host").boolean()};
  if (const auto node = params.find("node"))
    request.node = static_cast<int>(node->whole_number(0, 1 << 20));
  if (const auto cpus = params.find("cpus")) request.cpus = parse_cpus(*cpus);
  if (const auto threads = params.find("threads")) request.threads = threads->whole_number(1);
  if (const auto cpus = params.find("worker_cpus")) request.worker_cpus = parse_cpus(*cpus);
  if (const auto workers = params.find("workers"))
    request.workers = workers->whole_number(0, kMostWorkers);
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
