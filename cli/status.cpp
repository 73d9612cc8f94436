#include <fmt/format.h>
#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

#include "cli/commands.hpp"
#include "cli/daemons.hpp"
#include "cli/job_control.hpp"
#include "cli/table.hpp"
#include "common/text.hpp"

namespace stoker {
namespace {

constexpr Seconds kStatusPatience{3};

std::string format_rate(double samples_per_second) {
  return format_count(static_cast<std::uint64_t>(samples_per_second)) + " samples/s";
}

void print_job(const std::string& label, const JobStatus& job) {
  const JobProgress& progress = job.progress;
  std::string line = fmt::format("job {} ({}): {}", label, progress.name,
                                 job.is_queued() ? describe_wait(job) : progress.state);
  if (progress.epoch > 0) {
    line += fmt::format(", on {}, epoch {}/{}, step {}/{}", progress.device, progress.epoch,
                        progress.epochs, progress.step, progress.steps);
  }
  if (!job.gpus.empty()) line += fmt::format(", holding GPU {}", fmt::join(job.gpus, ","));
  if (progress.loss) line += fmt::format(", loss {:.4f}", *progress.loss);
  if (progress.samples_per_second > 0) line += ", " + format_rate(progress.samples_per_second);
  if (job.restarts > 0)
    line += fmt::format(", {} restart{}", job.restarts, job.restarts == 1 ? "" : "s");
  fmt::print("{}\n", printable(line));
  if (!job.error.empty()) print_table({{job.error}});
}

void print_stream(const std::string& label, const StreamStatus& stream) {
  fmt::print("stream {} ({}) of process {}: {}, {}, limited by {}, {} restarts\n", label,
             printable(stream.name), stream.consumer_pid, printable(stream.state),
             format_rate(stream.samples_per_second),
             stream.bottleneck == Bottleneck::kPython
                 ? "Python"
                 : fmt::format("the {}", name_of(stream.bottleneck)),
             stream.restarts);
  std::vector<TableRow> rows;
  rows.reserve(stream.workers.size());
  for (const WorkerStatus& worker : stream.workers) {
    rows.push_back({"worker " + (worker.pid ? std::to_string(*worker.pid) : "-"),
                    fmt::format("core {}", worker.cpu), std::string(name_of(worker.state))});
  }
  for (const SharedStatus& shared : stream.shared) {
    if (shared.streams < 2 || shared.fields.empty()) continue;
    rows.push_back({fmt::format(
        R"(shares "{}"{} ({}) with {}, and decoded {:.0f}% of it)", shared.fields.front(),
        shared.fields.size() > 1 ? " and more" : "", format_bytes(shared.bytes),
        counted(shared.streams - 1, "other stream"), 100 * shared.decoded_here)});
  }
  if (stream.is_running() && stream.bottleneck != Bottleneck::kConsumer)
    rows.push_back({stream.verdict});
  if (!stream.error.empty()) rows.push_back({stream.error});
  print_table(rows);
}

template <typename Status>
Json list_json(const std::vector<Listed<Status>>& items) {
  Json list = Json::array();
  for (const Listed<Status>& item : items) {
    list.push_back(status_json(item.status));
    list.back().update({{"daemon_pid", item.daemon_pid}, {"label", item.label}});
  }
  return list;
}

Json overview_json(const Overview& overview) {
  Json daemons = Json::array();
  for (const auto& [socket, pid, version, error] : overview.daemons) {
    daemons.push_back(error.empty() ? Json{{"socket", socket}, {"pid", pid}, {"version", version}}
                                    : Json{{"socket", socket}, {"error", error}});
  }
  return {{"daemons", daemons},
          {"jobs", list_json(overview.jobs)},
          {"streams", list_json(overview.streams)}};
}

}  // namespace

void run_status(const std::string& socket, bool as_json) {
  const Overview overview = gather_status(socket, kStatusPatience);
  if (as_json) return fmt::print("{}\n", dump_json(overview_json(overview), 2));

  for (const auto& job : overview.jobs) print_job(job.label, job.status);
  for (const auto& stream : overview.streams) print_stream(stream.label, stream.status);
  if (overview.jobs.empty() && overview.streams.empty())
    fmt::print("No job or stream is running.\n");
  for (const FoundDaemon& daemon : overview.daemons) {
    if (!daemon.error.empty())
      fmt::print("{}: {}\n", printable(daemon.socket), printable(daemon.error));
  }
}

}  // namespace stoker
