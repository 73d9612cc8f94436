#include "common/protocol/status.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <type_traits>

#include "common/protocol/rpc.hpp"
#include "common/shm/control.hpp"

namespace stoker {
namespace {

constexpr std::array<std::string_view, 5> kWorkerStateNames{"starting", "idle", "working",
                                                            "reading", "replacing"};

const auto& names_of(WorkerState /*state*/) {
  return kWorkerStateNames;
}

const auto& names_of(Bottleneck /*bottleneck*/) {
  return kBottleneckNames;
}

template <typename Value, typename Struct>
concept MaybeConst = std::is_same_v<std::remove_const_t<Value>, Struct>;

// Each key is named once, for writing and for reading.

void list_keys(MaybeConst<WorkerStatus> auto& worker, auto& keys) {
  keys.add("pid", worker.pid);
  keys.add("cpu", worker.cpu);
  keys.add("state", worker.state);
}

void list_keys(MaybeConst<TimeAccount> auto& account, auto& keys) {
  for (const auto& [name, part] : kTimeAccountParts) keys.add(name, account.*part);
}

void list_keys(MaybeConst<SharedStatus> auto& shared, auto& keys) {
  keys.add("fields", shared.fields);
  keys.add("bytes", shared.bytes);
  keys.add("streams", shared.streams);
  keys.add("decoded_here", shared.decoded_here);
}

void list_keys(MaybeConst<StreamStatus> auto& stream, auto& keys) {
  keys.add("id", stream.id);
  keys.add("consumer_pid", stream.consumer_pid);
  keys.add("job", stream.job);
  keys.add("name", stream.name);
  keys.add("state", stream.state);
  keys.add("workers", stream.workers);
  keys.add("auto_workers", stream.are_workers_auto);
  keys.add("cores_for_workers", stream.cores_for_workers);
  keys.add("most_workers", stream.most_workers);
  keys.add("cpus", stream.cpus);
  keys.add("prefetch", stream.prefetch);
  keys.add("ready", stream.ready);
  keys.add("restarts", stream.restarts);
  keys.add("bottleneck", stream.bottleneck);
  keys.add("verdict", stream.verdict);
  keys.add("batches", stream.batches);
  keys.add("samples", stream.samples);
  keys.add("samples_per_second", stream.samples_per_second);
  keys.add("consumer_wait_seconds", stream.seconds.consumer_waiting);
  keys.add("seconds", stream.seconds);
  keys.add("recent_seconds", stream.recent_seconds);
  keys.add("shared", stream.shared);
  keys.add_unless_empty("error", stream.error);
}

void list_keys(MaybeConst<JobStatus> auto& job, auto& keys) {
  keys.add("id", job.id);
  keys.add("pid", job.pid);
  keys.add_all(job.progress);
  keys.add("submitted", job.is_submitted);
  keys.add("restarts", job.restarts);
  keys.add("gpus", job.gpus);
  keys.add("place", job.place);
  keys.add_unless_empty("waits_for", job.waits_for);
  keys.add_unless_empty("error", job.error);
}

void list_keys(MaybeConst<DaemonStatus> auto& daemon, auto& keys) {
  keys.add("pid", daemon.pid);
  keys.add("version", daemon.version);
  keys.add("jobs", daemon.jobs);
  keys.add("streams", daemon.streams);
}

template <typename Value>
concept Scalar = std::is_arithmetic_v<Value> || std::is_same_v<Value, std::string>;
template <typename Value>
concept Optional = std::is_same_v<Value, std::optional<typename Value::value_type>>;

struct StatusWriter {
  template <typename Value>
  static Json write(const Value& value) {
    if constexpr (Scalar<Value>) {
      return value;
    } else if constexpr (std::is_enum_v<Value>) {
      return std::string(name_of(value));
    } else if constexpr (Optional<Value>) {
      return value ? write(*value) : Json();
    } else if constexpr (std::ranges::range<Value>) {
      Json list = Json::array();
      for (const auto& item : value) list.push_back(write(item));
      return list;
    } else {
      StatusWriter writer;
      list_keys(value, writer);
      return std::move(writer.object);
    }
  }

  void add(const char* key, const auto& member) { object[key] = write(member); }
  void add_unless_empty(const char* key, const std::string& text) {
    if (!text.empty()) add(key, text);
  }
  void add_all(const JobProgress& progress) { object.update(job_progress_json(progress)); }

  Json object = Json::object();
};

struct StatusReader {
  template <typename Value>
  static Value read(const JsonValue& json) {
    Value value{};
    if constexpr (std::is_same_v<Value, std::string>) {
      value = json.text();
    } else if constexpr (std::is_same_v<Value, bool>) {
      value = json.boolean();
    } else if constexpr (std::is_integral_v<Value>) {
      value = static_cast<Value>(json.whole_number(0, std::numeric_limits<Value>::max()));
    } else if constexpr (std::is_floating_point_v<Value>) {
      value = json.number();
    } else if constexpr (std::is_enum_v<Value>) {
      const auto& names = names_of(value);
      const auto found = std::ranges::find(names, json.text());
      if (found != names.end()) value = static_cast<Value>(found - names.begin());
    } else if constexpr (Optional<Value>) {
      value = read<typename Value::value_type>(json);
    } else if constexpr (std::ranges::range<Value>) {
      for (const JsonValue& item : json.items())
        value.push_back(read<typename Value::value_type>(item));
    } else {
      const StatusReader reader{json};
      list_keys(value, reader);
    }
    return value;
  }

  template <typename Value>
  void add(const char* key, Value& member) const {
    if (const auto found = object.find(key)) member = read<Value>(*found);
  }
  void add_unless_empty(const char* key, std::string& text) const { add(key, text); }
  void add_all(JobProgress& progress) const {
    if (object.find("state")) progress = parse_job_progress(object);
  }

  JsonValue object;
};

}  // namespace

std::string_view name_of(WorkerState state) {
  return kWorkerStateNames.at(static_cast<std::size_t>(state));
}

TimeAccount TimeAccount::of(const TimeUse& use) {
  return {.elapsed = use.elapsed.count(),
          .consumer_waiting = use.consumer_waiting.count(),
          .reading = use.in(Activity::kReading).count(),
          .decoding = use.decoding().count(),
          .copying = use.in(Activity::kComputing).count(),
          .workers_waiting = use.in(Activity::kIdle).count(),
          .python = use.in(Activity::kPython).count(),
          .transform = use.transforming.count()};
}

StreamStatus StreamStatus::of(const ControlBlock& control, const TimeUse& total,
                              const TimeUse& recent) {
  return {.most_workers = control.worker_count(),
          .prefetch = control.prefetch.load(std::memory_order_relaxed),
          .ready = control.board.ready_batches(),
          .restarts = control.restarts.load(std::memory_order_relaxed),
          .bottleneck = recent.bottleneck(),
          .batches = total.batches,
          .samples = total.samples,
          .samples_per_second = recent.samples_per_second(),
          .seconds = TimeAccount::of(total),
          .recent_seconds = TimeAccount::of(recent)};
}

Json status_json(const StreamStatus& stream) {
  return StatusWriter::write(stream);
}

Json status_json(const JobStatus& job) {
  return StatusWriter::write(job);
}

Json status_json(const DaemonStatus& daemon) {
  return StatusWriter::write(daemon);
}

StreamStatus parse_stream_status(const Json& json) {
  return StatusReader::read<StreamStatus>({json, "status"});
}

JobStatus parse_job_status(const Json& json) {
  return StatusReader::read<JobStatus>({json, "status"});
}

DaemonStatus parse_daemon_status(const Json& json) {
  return StatusReader::read<DaemonStatus>({json, "status"});
}

}  // namespace stoker
