#include "cli/top_view.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <ranges>
#include <sstream>

#include "common/text.hpp"

namespace stoker {
namespace {

constexpr std::size_t kRingCells = 8;
constexpr std::size_t kLeastNameColumns = 10;

Tone tone_of(const std::string& word) {
  const auto is_among = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) > 0;
  };
  if (is_among({"failed", "replacing"})) return Tone::kBad;
  if (is_among({"waiting", "disk", "cpu", "reading", "pausing", "paused"})) return Tone::kWarning;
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
  View(const Json& report, std::size_t columns) : columns_(columns) {
    for (const char* list : {"jobs", "streams"}) {
      for (const Json& item : report.at(list))
        id_columns_ = std::max(id_columns_, item.value("label", "").size());
    }
    add_jobs(report.at("jobs"));
    add_streams(report.at("streams"));
    if (lines.empty()) lines.push_back({{"No job or stream is running.", Tone::kFaint}});
    for (const Json& daemon : report.at("daemons")) {
      if (daemon.contains("error"))
        add_note(daemon.value("socket", "") + ": " + daemon.value("error", ""), Tone::kBad);
    }
  }

  std::vector<ViewLine> lines;

 private:
  void add_heading(const std::string& middle) {
    if (!lines.empty()) lines.emplace_back();
    const std::string text = fmt::format("{:<{}} {}", "ID", id_columns_, middle);
    lines.push_back({{fmt::format("{:<{}}", text, columns_), Tone::kHeading}});
  }

  void add_row(const Json& item, ViewLine cells) {
    cells.insert(cells.begin(), {fmt::format("{:<{}} ", item.value("label", ""), id_columns_)});
    const auto restarts = item.value("restarts", 0ULL);
    cells.push_back(
        {fmt::format("{:>4} ", restarts), restarts > 0 ? Tone::kWarning : Tone::kFaint});
    std::size_t used = 0;
    for (const Span& cell : cells) used += display_width(cell.text);
    const std::size_t room = std::max(columns_, used + kLeastNameColumns) - used;
    cells.push_back({end_of_path(printable(item.value("name", "")), room)});
    lines.push_back(std::move(cells));
    if (item.contains("error")) add_note(item.value("error", ""), Tone::kBad);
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

  void add_jobs(const Json& jobs) {
    if (jobs.empty()) return;
    add_heading(fmt::format("{:<10} {:>7} {:>11} {:>9} {:>9} {:>4} JOB", "STATE", "EPOCH", "STEP",
                            "LOSS", "SAMPLES/S", "RST"));
    // Those that have ended go last, the latest first.
    for (const bool is_alive : {true, false}) {
      for (const Json& job : jobs | std::views::reverse) {
        if (job.at("pid").is_null() != is_alive) add_job(job);
      }
    }
  }

  void add_job(const Json& job) {
    const auto part = [&](const char* done, const char* all) {
      if (job.value("epoch", 0ULL) == 0) return std::string("-");
      return fmt::format("{}/{}", job.value(done, 0ULL), job.value(all, 0ULL));
    };
    const Json loss = job.value("loss", Json());
    const std::string state = printable(job.value("state", ""));
    add_row(job, {{fmt::format("{:<10} ", state), tone_of(state)},
                  {fmt::format("{:>7} {:>11} {:>9} {:>9} ", part("epoch", "epochs"),
                               part("step", "steps"),
                               loss.is_number() ? fmt::format("{:.4g}", loss.get<double>()) : "-",
                               short_count(job.value("samples_per_second", 0.0)))}});
  }

  void add_streams(const Json& streams) {
    if (streams.empty()) return;
    add_heading(fmt::format("{:<10} {:<18} {:>9} {:>10} {:>4} STREAM", "LIMIT", "RING", "WAITED",
                            "SAMPLES/S", "RST"));
    for (const Json& stream : streams) add_stream(stream);
  }

  void add_stream(const Json& stream) {
    const bool runs = stream.value("state", "") == "running";
    const std::string limit = printable(stream.value(runs ? "bottleneck" : "state", ""));
    const std::size_t ready = stream.value("ready", 0U);
    const std::size_t depth = std::max<std::size_t>({stream.value("prefetch", 0U), ready, 1});
    const std::size_t filled = (ready * kRingCells + depth - 1) / depth;
    const Json recent = stream.value("recent_seconds", Json::object());
    const double waited = recent.value("consumer_waiting", 0.0) / recent.value("elapsed", 1.0);
    add_row(stream,
            {{fmt::format("{:<10.10} ", limit), tone_of(limit)},
             {"["},
             {std::string(filled, '#'), Tone::kGood},
             {fmt::format("{}] {:<7} {:>8.0f}% {:>10} ", std::string(kRingCells - filled, ' '),
                          fmt::format("{}/{}", ready, depth), 100 * std::min(waited, 1.0),
                          short_count(stream.value("samples_per_second", 0.0)))}});

    std::vector<Span> workers;
    if (const Json job = stream.value("job", Json()); job.is_number()) {
      workers.push_back({"job " + job.dump() + ",", Tone::kFaint});
    } else {
      workers.push_back(
          {fmt::format("process {},", stream.value("consumer_pid", 0)), Tone::kFaint});
    }
    workers.push_back({"workers on core", Tone::kFaint});
    for (const Json& worker : stream.at("workers")) {
      const std::string state = printable(worker.value("state", ""));
      workers.push_back({fmt::format("{}:{:<8}", worker.value("cpu", 0), state), tone_of(state)});
    }
    add_wrapped(workers);
    if (runs && limit != "consumer") add_note(stream.value("verdict", ""), Tone::kPlain);
  }

  std::size_t columns_;
  std::size_t id_columns_ = 2;
};

}  // namespace

std::vector<ViewLine> top_view(const Json& report, std::size_t columns) {
  return View(report, columns).lines;
}

}  // namespace stoker
