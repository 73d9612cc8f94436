#include "cli/top_view.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::size_t kRingCells = 8;
constexpr std::size_t kLeastNameColumns = 10;

Tone tone_of(std::string_view word) {
  const auto is_among = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) > 0;
  };
  if (is_among({"failed", "replacing"})) return Tone::kBad;
  if (is_among({"waiting", "disk", "cpu", "python", "reading", "pausing", "paused", kQueuedState}))
    return Tone::kWarning;
  if (is_among({"idle", "stopped", "finished"})) return Tone::kFaint;
  return Tone::kGood;
}

std::string short_count(double count) {
  if (count >= 1e6) return fmt::format("{:.1f}M", count / 1e6);
  return format_count(static_cast<std::uint64_t>(count));
}

// The end of a path says most.
std::string end_of_path(std::string_view text, std::size_t columns) {
  if (display_width(text) <= columns) return std::string(text);
  return ".." + std::string(last_columns(text, columns - 2));
}

class View {
 public:
  View(const Overview& overview, std::size_t columns) : columns_(columns) {
    for (const auto& job : overview.jobs) id_columns_ = std::max(id_columns_, job.label.size());
    for (const auto& stream : overview.streams)
      id_columns_ = std::max(id_columns_, stream.label.size());
    add_jobs(overview.jobs);
    add_streams(overview.streams);
    if (lines.empty()) lines.push_back({{"No job or stream is running.", Tone::kFaint}});
    for (const FoundDaemon& daemon : overview.daemons) {
      if (!daemon.error.empty()) add_note(daemon.socket + ": " + daemon.error, Tone::kBad);
    }
  }

  std::vector<ViewLine> lines;

 private:
  void add_heading(const std::string& middle) {
    if (!lines.empty()) lines.emplace_back();
    const std::string text = fmt::format("{:<{}} {}", "ID", id_columns_, middle);
    lines.push_back({{fmt::format("{:<{}}", text, columns_), Tone::kHeading}});
  }

  template <typename Status>
  void add_row(const Listed<Status>& item, const std::string& name, ViewLine cells) {
    cells.insert(cells.begin(), {fmt::format("{:<{}} ", item.label, id_columns_)});
    const std::uint64_t restarts = item.status.restarts;
    cells.push_back(
        {fmt::format("{:>4} ", restarts), restarts > 0 ? Tone::kWarning : Tone::kFaint});
    std::size_t used = 0;
    for (const Span& cell : cells) used += display_width(cell.text);
    const std::size_t room = std::max(columns_, used + kLeastNameColumns) - used;
    cells.push_back({end_of_path(printable(name), room)});
    lines.push_back(std::move(cells));
    if (!item.status.error.empty()) add_note(item.status.error, Tone::kBad);
  }

  // Under the row that they belong to, on as many lines as it takes.
  void add_wrapped(const std::vector<Span>& words) {
    std::size_t used = columns_;
    for (const Span& word : words) {
      if (used + display_width(word.text) >= columns_) {
        used = id_columns_ + 1;
        lines.push_back({{std::string(used, ' ')}});
      }
      lines.back().push_back({word.text + ' ', word.tone});
      used += display_width(word.text) + 1;
    }
  }

  void add_note(const std::string& text, Tone tone) {
    std::vector<Span> words;
    std::istringstream input(printable(text));
    for (std::string word; input >> word;) words.push_back({word, tone});
    add_wrapped(words);
  }

  void add_jobs(const std::vector<Listed<JobStatus>>& jobs) {
    if (jobs.empty()) return;
    add_heading(fmt::format("{:<10} {:>7} {:>11} {:>9} {:>9} {:>4} JOB", "STATE", "EPOCH", "STEP",
                            "LOSS", "SAMPLES/S", "RST"));
    // Those with a trainer, the queue in its order, and those that have ended, the latest first.
    std::vector<Listed<JobStatus>> sorted(jobs.rbegin(), jobs.rend());
    std::ranges::stable_sort(sorted, {}, [](const auto& job) {
      return std::pair(!job.status.pid && !job.status.place, job.status.place);
    });
    for (const auto& job : sorted) add_job(job);
  }

  void add_job(const Listed<JobStatus>& job) {
    const JobProgress& progress = job.status.progress;
    const auto part = [&](std::uint64_t done, std::uint64_t all) {
      return progress.epoch == 0 ? "-" : fmt::format("{}/{}", done, all);
    };
    const std::string state = printable(progress.state);
    add_row(job, progress.name,
            {{fmt::format("{:<10} ", state), tone_of(state)},
             {fmt::format("{:>7} {:>11} {:>9} {:>9} ", part(progress.epoch, progress.epochs),
                          part(progress.step, progress.steps),
                          progress.loss ? fmt::format("{:.4g}", *progress.loss) : "-",
                          short_count(progress.samples_per_second))}});
    if (job.status.is_queued()) add_note("waits for " + job.status.waits_for, Tone::kFaint);
  }

  void add_streams(const std::vector<Listed<StreamStatus>>& streams) {
    if (streams.empty()) return;
    add_heading(fmt::format("{:<10} {:<18} {:>9} {:>10} {:>4} STREAM", "LIMIT", "RING", "WAITED",
                            "SAMPLES/S", "RST"));
    for (const auto& stream : streams) add_stream(stream);
  }

  void add_stream(const Listed<StreamStatus>& listed) {
    const StreamStatus& stream = listed.status;
    const std::string limit =
        printable(stream.is_running() ? name_of(stream.bottleneck) : stream.state);
    const std::size_t ready = stream.ready;
    const std::size_t depth = std::max<std::size_t>({stream.prefetch, ready, 1});
    const std::size_t filled = (ready * kRingCells + depth - 1) / depth;
    const TimeAccount& recent = stream.recent_seconds;
    const double waited = recent.elapsed > 0 ? recent.consumer_waiting / recent.elapsed : 0;
    add_row(listed, stream.name,
            {{fmt::format("{:<10.10} ", limit), tone_of(limit)},
             {"["},
             {std::string(filled, '#'), Tone::kGood},
             {fmt::format("{}] {:<7} {:>8.0f}% {:>10} ", std::string(kRingCells - filled, ' '),
                          fmt::format("{}/{}", ready, depth), 100 * std::min(waited, 1.0),
                          short_count(stream.samples_per_second))}});

    std::vector<Span> workers;
    workers.push_back({stream.job ? fmt::format("job {},", *stream.job)
                                  : fmt::format("process {},", stream.consumer_pid),
                       Tone::kFaint});
    workers.push_back({"workers on core", Tone::kFaint});
    for (const WorkerStatus& worker : stream.workers) {
      const std::string_view state = name_of(worker.state);
      workers.push_back({fmt::format("{}:{:<8}", worker.cpu, state), tone_of(state)});
    }
    add_wrapped(workers);
    if (stream.is_running() && stream.bottleneck != Bottleneck::kConsumer)
      add_note(stream.verdict, Tone::kPlain);
  }

  std::size_t columns_;
  std::size_t id_columns_ = 2;
};

}  // namespace

std::vector<ViewLine> top_view(const Overview& overview, std::size_t columns) {
  return View(overview, columns).lines;
}

}  // namespace stoker
