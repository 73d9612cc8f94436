#include "common/protocol/status.hpp"

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "daemon/control/metrics.hpp"

namespace stoker {
namespace {

using testing::HasSubstr;
using testing::Not;

// With the keys of the released daemon in its order, and those of the queue and of sharing.
constexpr const char* kAnswer = R"({
  "pid": 40, "version": "0.1.0",
  "jobs": [
    {"id": 1, "pid": 41, "name": "/a \"b\".json", "state": "training", "device": "cpu", "epoch": 2,
     "epochs": 3, "step": 4, "steps": 5, "loss": 0.5, "samples_per_second": 6.5,
     "submitted": false, "restarts": 7, "gpus": ["2"], "place": 4, "waits_for": "2 cores"},
    {"id": 3, "pid": null, "name": "/c.json", "state": "failed", "device": "", "epoch": 0,
     "epochs": 0, "step": 0, "steps": 0, "loss": null, "samples_per_second": 0.0,
     "submitted": true, "restarts": 0, "gpus": [], "place": null, "error": "no model"}],
  "streams": [
    {"id": 2, "consumer_pid": 41, "job": 1, "name": "train", "state": "running",
     "workers": [{"pid": 42, "cpu": 1, "state": "reading"},
                 {"pid": null, "cpu": 3, "state": "replacing"}],
     "auto_workers": true, "cores_for_workers": 4, "most_workers": 8, "cpus": [1, 3, 5, 7],
     "prefetch": 9, "ready": 6, "restarts": 2, "bottleneck": "disk", "verdict": "It waited.",
     "batches": 10, "samples": 5000000000, "samples_per_second": 1.5, "consumer_wait_seconds": 2.5,
     "seconds": {"elapsed": 9.5, "consumer_waiting": 2.5, "reading": 3.5, "decoding": 4.5,
                 "copying": 5.5, "workers_waiting": 6.5, "python": 7.5, "transform": 8.5},
     "recent_seconds": {"elapsed": 3.0, "consumer_waiting": 0.1, "reading": 0.2, "decoding": 0.3,
                        "copying": 0.4, "workers_waiting": 0.5, "python": 0.6, "transform": 0.7},
     "shared": [{"fields": ["x"], "bytes": 11, "streams": 2, "decoded_here": 0.5}]}]})";

TEST(Status, KeepsTheReleasedKeysAndTheirOrder) {
  const Json answer = Json::parse(kAnswer);
  const DaemonStatus status = parse_daemon_status(answer);
  EXPECT_EQ(status.streams.at(0).workers.at(1).state, WorkerState::kReplacing);
  EXPECT_EQ(status.streams.at(0).bottleneck, Bottleneck::kDisk);
  EXPECT_EQ(status.jobs.at(1).pid, std::nullopt);
  EXPECT_EQ(status_json(status).dump(), answer.dump());
}

TEST(Status, IsReadFromADaemonThatKnowsOtherKeys) {
  const StreamStatus stream = parse_stream_status({{"id", 2}, {"colour", "red"}, {"ready", 3}});
  EXPECT_EQ(stream.ready, 3);
  EXPECT_EQ(stream.cores_for_workers, 1);
}

TEST(Status, BecomesMetrics) {
  const std::string text = metrics_text(parse_daemon_status(Json::parse(kAnswer)));
  for (const char* line :
       {R"(job_state{id="1",name="/a \"b\".json",state="training"} 1)",
        R"(job_loss{id="1",name="/a \"b\".json"} 0.5)", R"(stream_workers{id="2",name="train"} 2)",
        R"(stream_samples_total{id="2",name="train"} 5000000000)",
        R"(stream_seconds_total{id="2",name="train",activity="copying"} 5.5)",
        R"(stream_bottleneck{id="2",name="train",bottleneck="disk"} 1)"}) {
    EXPECT_THAT(text, HasSubstr("\nstoker_" + std::string(line) + "\n"));
  }
  EXPECT_THAT(text, Not(HasSubstr(R"(job_loss{id="3")")));
}

}  // namespace
}  // namespace stoker
