#include "daemon/control/metrics.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "common/text.hpp"

namespace stoker {
namespace {

// A number, a list's length, each member of an object, or 1 labelled with a word.
struct Metric {
  const char* list;
  const char* key;
  const char* name;
  const char* help;
  const char* label = nullptr;
};

constexpr std::array kMetrics{
    Metric{"jobs", "state", "job_state", "1 for the state that the job is in.", "state"},
    Metric{"jobs", "epoch", "job_epoch", "The epoch under way, from 1."},
    Metric{"jobs", "step", "job_step", "Steps done in this epoch."},
    Metric{"jobs", "loss", "job_loss", "The mean loss of this epoch."},
    Metric{"jobs", "samples_per_second", "job_samples_per_second", "The rate of this epoch."},
    Metric{"jobs", "restarts", "job_restarts_total", "Trainers that were replaced."},
    Metric{"streams", "workers", "stream_workers", "Worker processes."},
    Metric{"streams", "prefetch", "stream_prefetch_batches", "Batches that are read ahead."},
    Metric{"streams", "ready", "stream_ready_batches", "Batches that wait for the consumer."},
    Metric{"streams", "batches", "stream_batches_total", "Batches delivered."},
    Metric{"streams", "samples", "stream_samples_total", "Samples delivered."},
    Metric{"streams", "restarts", "stream_restarts_total", "Workers that were replaced."},
    Metric{"streams", "seconds", "stream_seconds_total", "Where the time has gone.", "activity"},
    Metric{"streams", "bottleneck", "stream_bottleneck", "1 for what limits it.", "bottleneck"},
};

std::string label_pair(std::string_view name, const std::string& value) {
  std::string escaped;
  for (const char character : printable(value)) {
    if (character == '\\' || character == '"') escaped += '\\';
    escaped += character;
  }
  return fmt::format("{}=\"{}\"", name, escaped);
}

std::string samples_of(const Metric& metric, const Json& item) {
  const auto line = [&](const Json& number, const std::string& more = "") {
    return fmt::format("stoker_{}{{{},{}{}}} {}\n", metric.name,
                       label_pair("id", item.at("id").dump()),
                       label_pair("name", item.value("name", "")),
                       more.empty() ? "" : "," + label_pair(metric.label, more), number.dump());
  };
  const Json& value = item.at(metric.key);
  if (value.is_number()) return std::isfinite(value.get<double>()) ? line(value) : "";
  if (value.is_array()) return line(value.size());
  if (value.is_string()) return line(1, value.get<std::string>());
  std::string lines;
  for (const auto& [name, number] : value.items()) lines += line(number, name);
  return lines;
}

}  // namespace

std::string metrics_text(const Json& status) {
  std::string text;
  for (const Metric& metric : kMetrics) {
    const bool is_counter = std::string_view(metric.name).ends_with("_total");
    text += fmt::format("# HELP stoker_{0} {1}\n# TYPE stoker_{0} {2}\n", metric.name, metric.help,
                        is_counter ? "counter" : "gauge");
    for (const Json& item : status.at(metric.list)) text += samples_of(metric, item);
  }
  return text;
}

}  // namespace stoker
