#include "daemon/methods.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "common/text.hpp"

namespace stoker {
namespace {

struct Call {
  Registry& registry;
  Client client;
  JsonValue params;
  LineReceiver& receiver;
};

struct Method {
  std::string_view name;
  Json (*run)(const Call&);
};

constexpr std::array kMethods{
    Method{"status", [](const Call& call) { return call.registry.status(); }},
    Method{"stream.open",
           [](const Call& call) {
             auto segments = call.receiver.take_descriptors();
             return call.registry.open_stream(call.client, parse_crew_request(call.params),
                                              std::move(segments));
           }},
    Method{"stream.status",
           [](const Call& call) {
             return call.registry.stream_status(call.params.at("id").whole_number());
           }},
    Method{"stream.close",
           [](const Call& call) {
             call.registry.close_stream(call.client, call.params.at("id").whole_number());
             return Json();
           }},
    Method{"job.report",
           [](const Call& call) {
             if (!call.params.is_object()) call.params.refuse("an object");
             call.registry.report_job(call.client, call.params.json());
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

// Null for a notification.
Json answer_request(Registry& registry, Client client, const Json& request,
                    LineReceiver& receiver) {
  const auto member = [&](const char* key) {
    return request.contains(key) ? request[key] : Json();
  };
  const Json id = member("id");
  if (member("jsonrpc") != "2.0" || !member("method").is_string() || id.is_structured()) {
    return error_answer(id.is_structured() ? Json() : id, kRpcInvalidRequest,
                        R"(a request looks like {"jsonrpc":"2.0","id":1,"method":"status"}.)");
  }
  const Json params = request.contains("params") ? request["params"] : Json::object();
  Json answer = run_method(request["method"].get<std::string>(), id,
                           {registry, client, JsonValue(params, "params"), receiver});
  return request.contains("id") ? std::move(answer) : Json();
}

}  // namespace

std::string answer_line(Registry& registry, Client client, std::string_view line,
                        LineReceiver& receiver) {
  if (line.find_first_not_of(" \t\r") == std::string_view::npos) return "";
  Json message;
  try {
    message = parse_json_text(line, "the request");
  } catch (const Error& error) {
    return dump_json(error_answer(nullptr, kRpcParseError, error.what())) + '\n';
  }
  Json answer;
  if (message.is_array() && !message.empty()) {
    for (const Json& request : message) {
      Json one = answer_request(registry, client, request, receiver);
      if (!one.is_null()) answer.push_back(std::move(one));
    }
  } else {
    answer = answer_request(registry, client, message, receiver);
  }
  return answer.is_null() ? "" : dump_json(answer) + '\n';
}

}  // namespace stoker
