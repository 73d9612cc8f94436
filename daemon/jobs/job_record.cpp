#include "daemon/jobs/job_record.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/protocol/local_ranks.hpp"
#include "common/protocol/rpc.hpp"

namespace stoker {
namespace {

constexpr std::array kJobStateNames{"running", "paused", "stopped", "finished", "failed"};

// What goes into a trainer's arguments or environment would be cut short at a zero byte.
std::string argument_text(const JsonValue& value) {
  std::string text = value.text();
  if (text.find('\0') != std::string::npos) value.refuse("text without a zero byte");
  return text;
}

Json share_json(const Share& share) {
  return {{"gpus", share.gpus},
          {"cores", share.cores},
          {"cpus", share.cpus},
          {"memory", share.memory_bytes}};
}

Share parse_share(const JsonValue& json) {
  Share share{.cores = json.at("cores").whole_number(),
              .memory_bytes = json.at("memory").whole_number()};
  for (const JsonValue& gpu : json.at("gpus").items()) share.gpus.push_back(gpu.text());
  for (const JsonValue& cpu : json.at("cpus").items())
    share.cpus.push_back(static_cast<int>(cpu.whole_number()));
  return share;
}

}  // namespace

std::string job_state_name(JobState state) {
  return kJobStateNames.at(static_cast<std::size_t>(state));
}

JobRequest parse_job_request(const JsonValue& params) {
  params.allow_keys({"path", "job", "resume", "overwrite", "environment", "max_restarts",
                     "hang_timeout", "ranks", "now"});
  JobRequest request{.path = argument_text(params.at("path"))};
  if (!request.path.starts_with('/')) params.at("path").refuse("an absolute path");
  if (const auto resume = params.find("resume")) request.resume = resume->boolean();
  if (const auto overwrite = params.find("overwrite")) request.overwrite = overwrite->boolean();
  if (request.resume && request.overwrite) {
    throw SpecError(R"("resume" and "overwrite" exclude each other. Give one.)");
  }
  if (const auto environment = params.find("environment")) {
    for (const auto& [name, value] : environment->members()) {
      if (name.empty() || name.find_first_of(std::string_view("=\0", 2)) != std::string::npos) {
        environment->refuse("a map from the names of variables to text");
      }
      request.environment[name] = argument_text(value);
    }
  }
  if (const auto most = params.find("max_restarts")) request.max_restarts = most->whole_number();
  if (const auto seconds = params.find("hang_timeout")) {
    if (!(seconds->number() > 0)) seconds->refuse("a positive number of seconds");
    request.hang_timeout = Seconds(seconds->number());
  }
  if (const auto ranks = params.find("ranks"))
    request.ranks = ranks->whole_number(1, kMostLocalRanks);
  if (const auto now = params.find("now")) request.now = now->boolean();
  return request;
}

std::string job_record_text(const JobRecord& record) {
  const JobRequest& request = record.request;
  Json stored{{"format", record.format},
              {"request",
               {{"path", request.path},
                {"resume", request.resume},
                {"overwrite", request.overwrite},
                {"environment", request.environment},
                {"max_restarts", request.max_restarts},
                {"hang_timeout", request.hang_timeout.count()}}},
              {"state", job_state_name(record.state)},
              {"restarts", record.restarts},
              {"error", record.error},
              {"progress", job_progress_json(record.progress)},
              {"ticket", record.ticket},
              {"output", record.output}};
  // Only where they are set, since a Stoker that doesn't know them refuses the record.
  if (request.ranks > 1) stored["request"]["ranks"] = request.ranks;
  if (request.now) stored["request"]["now"] = true;
  // What only a live trainer holds doesn't outlast the daemon.
  if (record.share && !record.share->is_idle && record.state == JobState::kRunning)
    stored["share"] = share_json(*record.share);
  return dump_json(stored, 2) + '\n';
}

JobRecord parse_job_record(std::uint64_t id, const Json& stored) {
  const JsonValue root(stored, "");
  const std::uint64_t format = root.at("format").whole_number();
  if (format == 0 || format > kJobFormat) {
    throw Error(fmt::format("it has format {}, and this Stoker knows {}. Upgrade Stoker.", format,
                            kJobFormat));
  }
  const auto* state = std::ranges::find(kJobStateNames, root.at("state").text());
  if (state == kJobStateNames.end()) root.at("state").refuse("a job's state");
  JobRecord record{.id = id,
                   .request = parse_job_request(root.at("request")),
                   .state = static_cast<JobState>(state - kJobStateNames.begin()),
                   .restarts = root.at("restarts").whole_number(),
                   .error = root.at("error").text(),
                   .progress = parse_job_progress(root.at("progress")),
                   .format = format};
  if (const auto ticket = root.find("ticket")) record.ticket = ticket->whole_number();
  if (const auto share = root.find("share")) record.share = parse_share(*share);
  if (const auto output = root.find("output")) record.output = output->text();
  return record;
}

}  // namespace stoker
