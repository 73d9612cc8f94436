#include "daemon/streams/supervised_stream.hpp"

#include <fmt/format.h>
#include <sys/stat.h>

#include <set>

#include "common/plan/plan.hpp"
#include "common/protocol/diagnosis.hpp"
#include "common/shm/joint_work.hpp"
#include "daemon/host/log.hpp"

namespace stoker {
namespace {

constexpr std::size_t kRecentSeconds = 3;
constexpr Seconds kOpeningWindow{0.5};

WorkerState state_during(Activity activity) {
  switch (activity) {
    case Activity::kStarting: return WorkerState::kStarting;
    case Activity::kIdle: return WorkerState::kIdle;
    case Activity::kReading: return WorkerState::kReading;
    default: return WorkerState::kWorking;
  }
}

}  // namespace

SupervisedStream::SupervisedStream(std::uint64_t id, Client client, const CrewRequest& request,
                                   Mapping control, std::unique_ptr<WorkerProcesses> processes,
                                   Cores& cores)
    : id_(id),
      client_(client),
      request_(request),
      offer_{request.cpus, request.are_cpus_told, request.local, request.node},
      cores_(cores),
      mapping_(std::move(control)),
      control_(ControlBlock::found_in(mapping_)),
      processes_(std::move(processes)),
      supervisor_(control_, *processes_, {request.hang_timeout, request.give_up_after}),
      recent_{control_.time_use(Clock::now())} {
  const CrewSize& size = request.size;
  std::uint32_t workers = std::min(size.workers, control_.worker_count());
  const Cores::Room room = cores_.room_for(client_, offer_);
  if (size.are_workers_auto) workers = std::min(workers, room.is_shared ? 1 : room.cores);
  limits_ = {
      .start = {workers, size.prefetch},
      .most = {std::min(size.most_auto_workers, control_.worker_count()), size.most_prefetch},
      .tunes_workers = size.are_workers_auto,
      .tunes_prefetch = size.is_prefetch_auto};
  control_.prefetch.store(size.prefetch, std::memory_order_relaxed);
  employ(workers, {});
}

SupervisedStream::~SupervisedStream() {
  supervisor_.stop();
}

void SupervisedStream::employ(std::uint32_t workers, std::vector<int> kept_cpus) {
  cpus_ = cores_.place_stream(client_, id_, offer_, std::move(kept_cpus), workers);
  for (std::uint32_t worker = 0; worker < workers; ++worker) {
    const int cpu = cpus_[worker];
    processes_->seat(worker, {cpu, cores_.has_trainer(cpu)}, supervisor_.pid_of(worker));
  }
  supervisor_.employ(workers);
}

void SupervisedStream::on_tick(Instant now) {
  supervisor_.on_tick(now);
  const TimeUse use = control_.time_use(now);
  if (!control_.failure()) tune(use);
  if (use.elapsed - recent_.back().elapsed < Seconds(1)) return;
  recent_.push_back(use);
  if (recent_.size() > kRecentSeconds) recent_.pop_front();
}

void SupervisedStream::tune(const TimeUse& use) {
  // The wait for an index or a first pool says nothing of the pace.
  const bool is_opening = use.batches == 0;
  if (!window_start_ || (window_start_->batches == 0 && !is_opening)) window_start_ = use;
  const TimeUse window = use.since(*window_start_);
  if (is_opening ? window.elapsed < kOpeningWindow : !tuner_.is_window_full(window)) return;
  window_start_ = use;

  limits_.cores = cores_.room_for(client_, offer_).cores;
  const Tuning now{static_cast<std::uint32_t>(cpus_.size()),
                   control_.prefetch.load(std::memory_order_relaxed)};
  const Tuning next =
      is_opening ? tune_opening(window, now, limits_) : tuner_.review(window, now, limits_);
  control_.prefetch.store(next.prefetch, std::memory_order_relaxed);
  if (next.workers != now.workers) employ(next.workers, cpus_);
}

void SupervisedStream::check(const StreamChange& wanted) const {
  if (request_.stage != kRunningStage || control_.failure()) {
    throw Error(
        fmt::format("stream {} is not running. Wait until \"stoker status\" says so.", id_));
  }
  if (wanted.cpus) cores_.require_allowed(*wanted.cpus);
  // Work may be reserved for each of them.
  if (wanted.workers && control_.runs_python && !request_.size.are_workers_auto) {
    throw SpecError(fmt::format(
        R"(stream {}'s Python has been told how many workers it has. Open it with "auto" to change them.)",
        id_));
  }
  if (wanted.workers > control_.worker_count()) {
    throw SpecError(
        fmt::format(R"(stream {} has room for {} workers, not {}. Open it with more "memory".)",
                    id_, control_.worker_count(), *wanted.workers));
  }
  if (wanted.prefetch > limits_.most.prefetch) {
    throw SpecError(
        fmt::format(R"(stream {}'s ring holds {} batches, not {}. Open it with more "prefetch".)",
                    id_, limits_.most.prefetch, *wanted.prefetch));
  }
}

void SupervisedStream::change(const StreamChange& wanted) {
  if (wanted.prefetch) limits_.tunes_prefetch = wanted.prefetch == 0U;
  if (wanted.prefetch > 0U) control_.prefetch.store(*wanted.prefetch, std::memory_order_relaxed);
  if (wanted.cpus) offer_ = {*wanted.cpus, true};
  if (wanted.workers) limits_.tunes_workers = wanted.workers == 0U;
  if (limits_.tunes_workers && (wanted.workers || wanted.cpus)) {
    limits_.most.workers =
        std::min(std::max(kLeastAutoCeiling, cores_.room_for(client_, offer_).cores),
                 control_.worker_count());
  }
  auto workers = static_cast<std::uint32_t>(cpus_.size());
  if (wanted.workers > 0U) workers = *wanted.workers;
  if (wanted.cpus && limits_.tunes_workers)
    workers = std::min<std::size_t>(workers, wanted.cpus->size());
  employ(workers, wanted.cpus ? std::vector<int>{} : cpus_);
  tuner_ = {};
  window_start_.reset();
  log_info(fmt::format("{}: set to {} workers", request_.name, workers));
}

std::vector<WorkerStatus> SupervisedStream::workers_status() const {
  std::vector<WorkerStatus> workers;
  for (std::uint32_t worker = 0; worker < cpus_.size() && !control_.failure(); ++worker) {
    const std::optional<pid_t> pid = supervisor_.pid_of(worker);
    const Activity activity = control_.workers[worker].activity.load(std::memory_order_relaxed);
    const bool is_first = control_.runs_python && control_.workers[worker].admitted == 0;
    const WorkerState vacant = is_first ? WorkerState::kStarting : WorkerState::kReplacing;
    workers.push_back({pid, cpus_[worker], pid ? state_during(activity) : vacant});
  }
  return workers;
}

std::vector<SharedStatus> SupervisedStream::shared_status() const {
  const std::vector<int> descriptors = processes_->descriptors();
  std::vector<SharedStatus> shared;
  for (std::size_t role = kFirstSharedSegment; const auto& fields : request_.shared_fields) {
    const int segment = descriptors.at(role++);
    struct stat file{};
    if (fstat(segment, &file) != 0 || std::cmp_less(file.st_size, JointWork::kHeadBytes)) continue;
    const std::uint64_t bytes = file.st_size - JointWork::kHeadBytes;
    const std::uint32_t parts = JointWork::parts_for(bytes);
    const JointWork work(segment, request_.sharer);
    shared.push_back({fields, bytes, work.count_sharers(),
                      static_cast<double>(work.count_own_done(parts)) / parts});
  }
  return shared;
}

StreamStatus SupervisedStream::status(Instant now) const {
  const std::optional<Error> failure = control_.failure();
  const TimeUse total = control_.time_use(now);
  const TimeUse recent = total.since(recent_.front());
  const std::set<int> cpus(cpus_.begin(), cpus_.end());
  StreamStatus status = StreamStatus::of(control_, total, recent);
  status.id = id_;
  status.consumer_pid = client_.pid;
  status.name = request_.name;
  status.state = failure ? "failed" : request_.stage;
  status.workers = workers_status();
  status.shared = shared_status();
  status.are_workers_auto = limits_.tunes_workers;
  status.cores_for_workers = cores_.room_for(client_, offer_).cores;
  status.cpus = with_siblings(cores_.machine(), {cpus.begin(), cpus.end()});
  status.verdict = verdict_on(recent, Circumstances::of(status, request_.size.decodes_per_byte));
  if (failure) status.error = failure->what();
  return status;
}

}  // namespace stoker
