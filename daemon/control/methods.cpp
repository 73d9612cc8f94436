#include "daemon/control/methods.hpp"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "common/text.hpp"
#include "daemon/control/metrics.hpp"

namespace stoker {
namespace {

// Parsing and answering happen in the event loop, so their cost is bounded.
constexpr std::size_t kMostValuesInLine = 10'000;
constexpr std::size_t kMostRequestsInBatch = 100;

struct Call {
  Registry& registry;
  Client client;
  JsonValue params;
  LineReceiver& receiver;
  std::shared_ptr<const Submission>& awaited;  // for a method to set, if its result depends on one
};

struct Answer {
  Json message;  // null for a notification
  std::shared_ptr<const Submission> awaited;
};

struct Method {
  std::string_view name;
  Json (*run)(const Call&);
};

Json submit_job(const Call& call) {
  const JobRequest request = parse_job_request(call.params);
  std::optional<std::string> text;
  if (const auto job = call.params.find("job")) {
    if (!job->is_text() && !job->is_object()) job->refuse("a job, or a job file's text");
    text = job->is_text() ? job->text() : dump_json(job->json(), 2);
  }
  call.awaited = call.registry.jobs().submit(request, text);
  return {};
}

std::uint64_t sole_id(const Call& call) {
  call.params.allow_keys({"id"});
  return call.params.at("id").whole_number();
}

template <void (Jobs::*Order)(std::uint64_t)>
Json order_job(const Call& call) {
  Jobs& jobs = call.registry.jobs();
  (jobs.*Order)(sole_id(call));
  return status_json(jobs.status_of(sole_id(call)));
}

Json read_job_log(const Call& call) {
  call.params.allow_keys({"id", "offset"});
  const std::uint64_t id = call.params.at("id").whole_number();
  const auto offset = call.params.find("offset");
  Jobs& jobs = call.registry.jobs();
  const LogExcerpt excerpt = jobs.read_log(id, offset ? offset->whole_number() : 0);
  return {{"text", excerpt.text},
          {"offset", excerpt.end},
          {"late", excerpt.is_late},
          {"state", jobs.status_of(id).progress.state}};
}

Json change_streams(const Call& call) {
  call.params.allow_keys({"id", "workers", "prefetch", "cpus"});
  const auto count = [&](const char* key, std::uint32_t most) -> std::optional<std::uint32_t> {
    const auto value = call.params.find(key);
    if (!value) return std::nullopt;
    if (value->is_text("auto")) return 0;
    if (!value->is_number()) value->refuse(R"(a number or "auto")");
    return value->whole_number(1, most);
  };
  StreamChange wanted{count("workers", kMostWorkers), count("prefetch", kMostPrefetch)};
  if (const auto cpus = call.params.find("cpus")) wanted.cpus = parse_cpus(*cpus);
  Json streams = Json::array();
  for (const StreamStatus& stream :
       call.registry.change(call.params.at("id").whole_number(), wanted))
    streams.push_back(status_json(stream));
  return {{"streams", streams}};
}

constexpr std::array kMethods{
    Method{"status", [](const Call& call) { return status_json(call.registry.status()); }},
    Method{"submit", submit_job},
    Method{"pause", order_job<&Jobs::pause>},
    Method{"resume", order_job<&Jobs::resume>},
    Method{"stop", order_job<&Jobs::stop>},
    Method{"logs", read_job_log},
    Method{"set", change_streams},
    Method{"metrics", [](const Call& call) { return Json(metrics_text(call.registry.status())); }},
    Method{"remove",
           [](const Call& call) {
             call.registry.jobs().remove(sole_id(call));
             return Json();
           }},
    Method{"job.status",
           [](const Call& call) {
             return status_json(call.registry.jobs().status_of(sole_id(call)));
           }},
    Method{"stream.open",
           [](const Call& call) {
             auto segments = call.receiver.take_descriptors();
             return crew_placement_json(call.registry.open_stream(
                 call.client, parse_crew_request(call.params), std::move(segments)));
           }},
    Method{"stream.status",
           [](const Call& call) {
             return status_json(call.registry.stream_status(call.params.at("id").whole_number()));
           }},
    Method{"stream.close",
           [](const Call& call) {
             call.registry.close_stream(call.client, call.params.at("id").whole_number());
             return Json();
           }},
    Method{"job.place",
           [](const Call& call) {
             return Json(
                 call.registry.place_trainer(call.client, parse_trainer_request(call.params)));
           }},
    Method{"job.report",
           [](const Call& call) {
             call.registry.jobs().report(call.client, parse_job_progress(call.params));
             return Json();
           }},
};

Json error_answer(const Json& id, int code, const std::string& message) {
  return {{"jsonrpc", "2.0"}, {"id", id}, {"error", {{"code", code}, {"message", message}}}};
}

Json run_method(const std::string& name, const Json& id, const Call& call) {
  std::vector<std::string> names;
  for (const Method& method : kMethods) {
    names.emplace_back(method.name);
    if (method.name != name) continue;
    try {
      const Json result = method.run(call);
      return {{"jsonrpc", "2.0"}, {"id", id}, {"result", result}};
    } catch (const Error& error) {
      return error_answer(id, rpc_code_of(error.kind()), error.what());
    } catch (const std::exception& error) {
      return error_answer(id, rpc_code_of(ErrorKind::kOther), error.what());
    }
  }
  return error_answer(
      id, kRpcUnknownMethod,
      fmt::format("unknown method \"{}\". The methods are {}.", name, format_names(names)));
}

Answer answer_request(Registry& registry, Client client, const Json& request,
                      LineReceiver& receiver) {
  const auto member = [&](const char* key) {
    return request.contains(key) ? request[key] : Json();
  };
  const Json id = member("id");
  if (member("jsonrpc") != "2.0" || !member("method").is_string() || id.is_structured()) {
    return {error_answer(id.is_structured() ? Json() : id, kRpcInvalidRequest,
                         R"(a request looks like {"jsonrpc":"2.0","id":1,"method":"status"}.)")};
  }
  const Json params = request.contains("params") ? request["params"] : Json::object();
  Answer answer;
  answer.message =
      run_method(request["method"].get<std::string>(), id,
                 {registry, client, JsonValue(params, "params"), receiver, answer.awaited});
  return request.contains("id") ? std::move(answer) : Answer{};
}

// False while it still awaits its job.
bool complete(Answer& answer, const Jobs& jobs) {
  if (!answer.awaited) return true;
  if (!answer.awaited->is_settled) return false;
  const auto submission = std::exchange(answer.awaited, nullptr);
  if (const auto& refusal = submission->refusal) {
    answer.message =
        error_answer(answer.message["id"], rpc_code_of(refusal->kind()), refusal->what());
  } else if (submission->queued) {
    answer.message["result"] = status_json(*submission->queued);
  } else {
    const std::uint64_t id = submission->id;
    answer.message["result"] =
        jobs.contains(id) ? status_json(jobs.status_of(id)) : Json{{"id", id}};
  }
  return true;
}

Reply reply_of(std::string line) {
  return [line = std::move(line)] { return line; };
}

}  // namespace

std::string refusal_line(const std::string& reason) {
  return dump_json(error_answer(nullptr, kRpcInvalidRequest, reason)) + '\n';
}

Reply answer_line(Registry& registry, Client client, std::string_view line,
                  LineReceiver& receiver) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return reply_of("");
  Json message;
  try {
    message = parse_json_text(line, "the request", kMostValuesInLine);
  } catch (const Error& error) {
    return reply_of(dump_json(error_answer(nullptr, kRpcParseError, error.what())) + '\n');
  }
  if (message.is_array() && message.size() > kMostRequestsInBatch) {
    return reply_of(refusal_line(
        fmt::format("the batch has more than {} requests. Split it.", kMostRequestsInBatch)));
  }
  const bool is_batch = message.is_array() && !message.empty();
  std::vector<Answer> answers;
  for (const Json& request : is_batch ? std::move(message) : Json::array({std::move(message)})) {
    Answer answer = answer_request(registry, client, request, receiver);
    if (!answer.message.is_null()) answers.push_back(std::move(answer));
  }
  if (answers.empty()) return reply_of("");
  return
      [&registry, is_batch, answers = std::move(answers)]() mutable -> std::optional<std::string> {
        for (Answer& answer : answers) {
          if (!complete(answer, registry.jobs())) return std::nullopt;
        }
        Json all = Json::array();
        for (Answer& answer : answers) all.push_back(std::move(answer.message));
        return dump_json(is_batch ? all : all.front()) + '\n';
      };
}

}  // namespace stoker
