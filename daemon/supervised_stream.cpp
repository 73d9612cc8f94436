#include "daemon/supervised_stream.hpp"

#include <nlohmann/json.hpp>

namespace stoker {
namespace {

constexpr std::size_t kRecentSeconds = 3;

const char* activity_name(Activity activity) {
  switch (activity) {
    case Activity::kIdle: return "idle";
    case Activity::kComputing: return "working";
    case Activity::kReading: return "reading";
    default: return "starting";
  }
}

}  // namespace

SupervisedStream::SupervisedStream(const CrewRequest& request, Mapping control,
                                   std::vector<Descriptor> segments, std::vector<int> cores)
    : name_(request.name),
      stage_(request.stage),
      mapping_(std::move(control)),
      control_(ControlBlock::found_in(mapping_)),
      processes_(request.name, std::move(segments), std::move(cores)),
      supervisor_(control_, processes_, {request.hang_timeout, request.give_up_after}),
      recent_{control_.time_use(Clock::now())} {}

SupervisedStream::~SupervisedStream() {
  supervisor_.stop();
}

void SupervisedStream::on_tick(Instant now) {
  supervisor_.on_tick(now);
  const TimeUse use = control_.time_use(now);
  if (use.elapsed - recent_.back().elapsed < Seconds(1)) return;
  recent_.push_back(use);
  if (recent_.size() > kRecentSeconds) recent_.pop_front();
}

Json SupervisedStream::status(Instant now) const {
  const std::optional<Error> failure = control_.failure();
  Json workers = Json::array();
  for (std::uint32_t worker = 0; worker < cores().size() && !failure; ++worker) {
    const std::optional<pid_t> pid = supervisor_.pid_of(worker);
    const Activity activity = control_.workers[worker].activity.load(std::memory_order_relaxed);
    workers.push_back({{"pid", pid ? Json(*pid) : Json()},
                       {"cpu", cores()[worker]},
                       {"state", pid ? activity_name(activity) : "replacing"}});
  }
  const TimeUse total = control_.time_use(now);
  const TimeUse recent = total.since(recent_.front());
  Json status{{"name", name_},
              {"state", failure ? "failed" : stage_},
              {"workers", workers},
              {"restarts", supervisor_.restarts()},
              {"bottleneck", std::string(recent.bottleneck())},
              {"batches", total.batches},
              {"samples", total.samples},
              {"samples_per_second", static_cast<double>(recent.samples) / recent.elapsed.count()},
              {"consumer_wait_seconds", total.consumer_waiting.count()}};
  if (failure) status["error"] = failure->what();
  return status;
}

}  // namespace stoker
