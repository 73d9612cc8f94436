#include "daemon/control/metrics.hpp"

#include <fmt/format.h>

#include <array>
#include <cmath>

#include "common/text.hpp"

namespace stoker {
namespace {

struct Figure {
  double value = 1;
  std::string_view word;  // for its metric's own label
};
using Figures = std::vector<Figure>;

Figures figure(auto number) {
  return {{static_cast<double>(number)}};
}

Figures figures_of(const TimeAccount& account) {
  Figures figures;
  for (const auto& [name, part] : kTimeAccountParts) figures.push_back({account.*part, name});
  return figures;
}

template <typename Status>
struct Metric {
  const char* name = nullptr;
  const char* help = nullptr;
  Figures (*figures)(const Status&) = nullptr;
  const char* label = nullptr;
};

constexpr auto kJobMetrics = std::to_array<Metric<JobStatus>>({
    {"job_state", "1 for the state that the job is in.",
     [](const auto& job) { return Figures{{.word = job.progress.state}}; }, "state"},
    {"job_queue_place", "Its place in the queue, from 1.",
     [](const auto& job) { return job.place ? figure(*job.place) : Figures{}; }},
    {"job_gpus", "The GPUs that it holds.",
     [](const auto& job) { return figure(job.gpus.size()); }},
    {"job_epoch", "The epoch under way, from 1.",
     [](const auto& job) { return figure(job.progress.epoch); }},
    {"job_step", "Steps done in this epoch.",
     [](const auto& job) { return figure(job.progress.step); }},
    {"job_loss", "The mean loss of this epoch.",
     [](const auto& job) { return figure(job.progress.loss.value_or(NAN)); }},
    {"job_samples_per_second", "The rate of this epoch.",
     [](const auto& job) { return figure(job.progress.samples_per_second); }},
    {"job_restarts_total", "Trainers that were replaced.",
     [](const auto& job) { return figure(job.restarts); }},
});

constexpr auto kStreamMetrics = std::to_array<Metric<StreamStatus>>({
    {"stream_workers", "Worker processes.",
     [](const auto& stream) { return figure(stream.workers.size()); }},
    {"stream_prefetch_batches", "Batches that are read ahead.",
     [](const auto& stream) { return figure(stream.prefetch); }},
    {"stream_ready_batches", "Batches that wait for the consumer.",
     [](const auto& stream) { return figure(stream.ready); }},
    {"stream_batches_total", "Batches delivered.",
     [](const auto& stream) { return figure(stream.batches); }},
    {"stream_samples_total", "Samples delivered.",
     [](const auto& stream) { return figure(stream.samples); }},
    {"stream_restarts_total", "Workers that were replaced.",
     [](const auto& stream) { return figure(stream.restarts); }},
    {"stream_seconds_total", "Where the time has gone.",
     [](const auto& stream) { return figures_of(stream.seconds); }, "activity"},
    {"stream_bottleneck", "1 for what limits it.",
     [](const auto& stream) { return Figures{{.word = name_of(stream.bottleneck)}}; },
     "bottleneck"},
});

std::string label_pair(std::string_view name, std::string_view value) {
  std::string escaped;
  for (const char character : printable(value)) {
    if (character == '\\' || character == '"') escaped += '\\';
    escaped += character;
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

std::string labels_of(const JobStatus& job) {
  return fmt::format(R"(id="{}",{})", job.id, label_pair("name", job.progress.name));
}

std::string labels_of(const StreamStatus& stream) {
  return fmt::format(R"(id="{}",{})", stream.id.value_or(0), label_pair("name", stream.name));
}

template <typename Status>
std::string lines_of(const Metric<Status>& metric, const std::vector<Status>& items) {
  const bool is_counter = std::string_view(metric.name).ends_with("_total");
  std::string text = fmt::format("# HELP stoker_{0} {1}\n# TYPE stoker_{0} {2}\n", metric.name,
                                 metric.help, is_counter ? "counter" : "gauge");
  for (const Status& item : items) {
    for (const auto& [value, word] : metric.figures(item)) {
      if (!std::isfinite(value)) continue;
      text += fmt::format("stoker_{}{{{}{}}} {}\n", metric.name, labels_of(item),
                          word.empty() ? "" : "," + label_pair(metric.label, word), value);
    }
  }
  return text;
}

}  // namespace

std::string metrics_text(const DaemonStatus& status) {
  std::string text;
  for (const auto& metric : kJobMetrics) text += lines_of(metric, status.jobs);
  for (const auto& metric : kStreamMetrics) text += lines_of(metric, status.streams);
  return text;
}

}  // namespace stoker
