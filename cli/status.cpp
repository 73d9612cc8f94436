#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/daemons.hpp"
#include "cli/table.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr Seconds kStatusPatience{3};

std::string rate_of(const Json& item) {
  return format_count(static_cast<std::uint64_t>(item.value("samples_per_second", 0.0))) +
         " samples/s";
}

void print_job(const Json& job) {
  std::string line = fmt::format("job {} ({}): {}", job.value("label", ""), job.value("name", ""),
                                 job.value("state", ""));
  if (job.value("epoch", 0ULL) > 0) {
    line += fmt::format(", on {}, epoch {}/{}, step {}/{}", job.value("device", ""),
                        job.value("epoch", 0ULL), job.value("epochs", 0ULL),
                        job.value("step", 0ULL), job.value("steps", 0ULL));
  }
  if (const Json loss = job.value("loss", Json()); loss.is_number())
    line += fmt::format(", loss {:.4f}", loss.get<double>());
  if (job.value("samples_per_second", 0.0) > 0) line += ", " + rate_of(job);
  if (const auto restarts = job.value("restarts", 0ULL); restarts > 0)
    line += fmt::format(", {} restart{}", restarts, restarts == 1 ? "" : "s");
  fmt::print("{}\n", printable(line));
  if (job.contains("error")) print_table({{job.value("error", "")}});
}

void print_stream(const Json& stream) {
  fmt::print("stream {} ({}) of process {}: {}, {}, limited by the {}, {} restarts\n",
             stream.value("label", ""), printable(stream.value("name", "")),
             stream.value("consumer_pid", 0), stream.value("state", ""), rate_of(stream),
             stream.value("bottleneck", ""), stream.value("restarts", 0ULL));
  std::vector<TableRow> rows;
  for (const Json& worker : stream.at("workers")) {
    rows.push_back({"worker " + (worker.at("pid").is_null() ? "-" : dump_json(worker.at("pid"))),
                    "core " + dump_json(worker.at("cpu")), worker.value("state", "")});
  }
  if (stream.value("state", "") == "running" && stream.value("bottleneck", "") != "consumer")
    rows.push_back({stream.value("verdict", "")});
  if (stream.contains("error")) rows.push_back({stream.value("error", "")});
  print_table(rows);
}

}  // namespace

void run_status(const std::string& socket, bool as_json) {
  const Json report = gather_status(socket, kStatusPatience);
  if (as_json) return fmt::print("{}\n", dump_json(report, 2));

  for (const Json& job : report["jobs"]) print_job(job);
  for (const Json& stream : report["streams"]) print_stream(stream);
  if (report["jobs"].empty() && report["streams"].empty())
    fmt::print("No job or stream is running.\n");
  for (const Json& daemon : report["daemons"]) {
    if (daemon.contains("error"))
      fmt::print("{}: {}\n", printable(daemon.value("socket", "")),
                 printable(daemon.value("error", "")));
  }
}

}  // namespace stoker
