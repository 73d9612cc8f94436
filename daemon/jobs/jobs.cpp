#include "daemon/jobs/jobs.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <ranges>
#include <utility>

#include "common/os/cgroup.hpp"
#include "daemon/host/log.hpp"

namespace stoker {
namespace {

constexpr auto kStoreRetryInterval = std::chrono::seconds(2);
constexpr std::size_t kMostJobs = 1000;
constexpr std::size_t kMostFinishedJobs = 100;

template <typename Result>
bool is_ready(const std::future<Result>& result) {
  return result.wait_for(Seconds(0)) == std::future_status::ready;
}

JobRecord record_of(const Submission& submission) {
  return {.id = submission.id, .request = submission.request, .ticket = submission.ticket};
}

}  // namespace

Jobs::Jobs(std::optional<ServiceSettings> service, std::uint64_t& last_id)
    : service_(std::move(service)), last_id_(last_id) {
  if (!service_ || service_->state_directory.empty()) return;
  capacity_ = {std::min<std::uint64_t>(allowed_cpus().size(), cores_within_quota()),
               memory_limit_bytes()};
  store_.emplace(service_->state_directory);
  opening_ = store_->open(false);
  opening_.wait_for(JobStore::kPatience);  // nothing is served yet
  finish_opening_store();
  rule();
}

// Streams need no store, and a home may be mounted late, so a failure is only tried again.
void Jobs::finish_opening_store() {
  if (!opening_.valid() || !is_ready(opening_)) return;
  try {
    JobStore::Contents stored = opening_.get();
    store_failure_.reset();
    if (!stored) return;
    is_store_open_ = true;
    for (StoredJob& job : *stored) {
      const std::uint64_t id = job.record.id;
      last_id_ = std::max(last_id_, id);
      last_ticket_ = std::max(last_ticket_, job.record.ticket);
      submitted_[id] = std::make_unique<SubmittedJob>(std::move(job), *store_, service_->socket);
    }
  } catch (const std::exception& error) {
    if (!store_failure_) log_warning(error.what());
    store_failure_.emplace(error.what());
    next_store_try_ = Clock::now() + kStoreRetryInterval;
    for (const auto& submission : submissions_) submission->refusal = store_failure_;
  }
}

std::shared_ptr<const Submission> Jobs::submit(const JobRequest& request,
                                               const std::optional<std::string>& job_text) {
  if (!service_) {
    throw SpecError("this daemon ends with the process that started it. Submit to the service.");
  }
  if (!store_) throw Error("there is nowhere to keep jobs. Set HOME, or give stokerd --state-dir.");
  if (is_shutting_down_)
    throw Error("the service is stopping. Submit again once it has restarted.");
  forget_old_jobs();
  if (submitted_.size() + submissions_.size() >= kMostJobs) {
    throw Error(
        fmt::format("the service has {} jobs. Clear some with \"stoker remove\".", kMostJobs));
  }
  return submissions_.emplace_back(std::make_shared<Submission>(Submission{request, job_text}));
}

// Takes it as far as it can go now. Throws what refuses it.
bool Jobs::is_settled(Submission& submission) {
  if (submission.refusal) return true;
  if (submission.id == 0 && is_store_open_) {
    submission.id = ++last_id_;
    submission.ticket = ++last_ticket_;
    submission.storing = store_->add(record_of(submission), submission.job_text);
  }
  if (submission.id == 0 || (submission.storing.valid() && !is_ready(submission.storing))) {
    if (Clock::now() - submission.start > JobStore::kPatience) store_->throw_no_answer();
    if (!is_store_open_ && !opening_.valid()) opening_ = store_->open(true);
    return false;
  }
  if (submission.storing.valid()) {
    submission.storing.get();
    log_info(fmt::format("job {}: submitted from {}", submission.id, submission.request.path));
    auto& job = submitted_[submission.id] =
        std::make_unique<SubmittedJob>(StoredJob{record_of(submission)}, *store_, service_->socket);
    job->supervisor().vet();
    if (is_shutting_down_) job->supervisor().shut_down();
  }
  SubmittedJob& job = submitted(submission.id);
  const JobRecord& record = job.record();
  if (!record.output.empty() && !std::exchange(submission.has_own_output, true))
    require_own_output(job);
  if (record.state == JobState::kFailed && record.progress.epoch == 0) {
    if (job.reported_error()) throw_error(*job.reported_error(), record.error);
    if (job.supervisor().can_never_fit()) throw Error(record.error);
  }
  if (job.supervisor().wait() != nullptr) {
    submission.queued = job.status();
    return true;
  }
  return record.state != JobState::kRunning || record.progress.epoch > 0 || is_shutting_down_;
}

// A job in the queue has no trainer to lock its output.
void Jobs::require_own_output(SubmittedJob& job) {
  for (const auto& [id, other] : submitted_) {
    const JobRecord& record = other->record();
    if (other.get() == &job || record.output != job.record().output) continue;
    if (record.state != JobState::kRunning && record.state != JobState::kPaused) continue;
    const std::string error = fmt::format(
        R"({}: another trainer is writing here, or is going to, for job {}. Wait for it, or change "output".)",
        record.output, id);
    job.supervisor().fail(error);
    throw Error(error);
  }
}

void Jobs::settle_submissions() {
  for (const auto& submission : submissions_) {
    try {
      submission->is_settled = is_settled(*submission);
    } catch (const std::exception& error) {
      const auto* ours = dynamic_cast<const Error*>(&error);
      submission->refusal.emplace(error.what(), ours != nullptr ? ours->kind() : ErrorKind::kOther);
      submission->is_settled = true;
      // A job that was refused must not turn up later. But if nobody is there to be told, its
      // record is all that tells of it.
      if (submission.use_count() == 1 && submitted_.contains(submission->id)) continue;
      submitted_.erase(submission->id);
      if (submission->id != 0) store_->remove(submission->id);
    }
  }
  std::erase_if(submissions_, [](const auto& submission) { return submission->is_settled; });
}

void Jobs::rule() {
  std::vector<Contender> contenders;
  for (const auto& job : submitted_ | std::views::values) {
    if (const auto contender = job->supervisor().contender()) contenders.push_back(*contender);
  }
  for (const Ruling& ruling : rule_on_queue(capacity_, std::move(contenders)))
    submitted_.at(ruling.id)->supervisor().obey(ruling);
}

std::uint64_t Jobs::free_bytes() const {
  std::uint64_t bytes = capacity_.memory_bytes;
  for (const auto& job : submitted_ | std::views::values) {
    if (const auto& share = job->record().share) bytes -= std::min(bytes, share->memory_bytes);
  }
  return bytes;
}

void Jobs::forget_old_jobs() {
  std::vector<std::uint64_t> finished;
  for (const auto& [id, job] : submitted_) {
    if (job->record().state == JobState::kFinished) finished.push_back(id);
  }
  for (std::size_t oldest = 0; oldest + kMostFinishedJobs < finished.size(); ++oldest) {
    remove(finished[oldest]);
  }
}

void Jobs::pause(std::uint64_t id) {
  submitted(id).supervisor().pause();
}

void Jobs::resume(std::uint64_t id) {
  SubmittedJob& job = submitted(id);
  if (!job.is_readable()) throw Error(fmt::format("job {}: {}", id, job.record().error));
  // A job that was only paused keeps its place.
  const JobState state = job.record().state;
  if (state == JobState::kStopped || state == JobState::kFailed) job.take_ticket(++last_ticket_);
  job.supervisor().resume();
  rule();
}

void Jobs::stop(std::uint64_t id) {
  const ForegroundJob* job = foreground(id);
  if (job == nullptr) return submitted(id).supervisor().stop();
  // The number can't have been reused: the job is dropped when its process ends.
  if (job->pid <= 0 || kill(job->pid, SIGTERM) != 0) {
    throw Error(fmt::format("job {} is out of the daemon's reach. Stop it where it runs.", id));
  }
  kill(job->pid, SIGCONT);  // it may have been suspended
}

void Jobs::remove(std::uint64_t id) {
  const SubmittedJob& job = submitted(id);
  const JobSupervisor& supervisor = job.supervisor();
  if (supervisor.pid() || (supervisor.needs_ticks() && supervisor.wait() == nullptr)) {
    throw SpecError(fmt::format("job {0} has not ended. Run \"stoker stop {0}\" first.", id));
  }
  submitted_.erase(id);
  store_->remove(id);
}

LogExcerpt Jobs::read_log(std::uint64_t id, std::uint64_t offset) {
  return store_->read_log(submitted(id).record().id, offset);
}

void Jobs::report(Client client, const JobProgress& progress) {
  if (submitted_by_pid(client.pid) != nullptr) return;  // it has its lifeline
  ForegroundJob& job = foreground_[client.id];
  job = {job.id != 0 ? job.id : ++last_id_, client.pid, progress};
}

std::vector<JobStatus> Jobs::status() const {
  std::vector<JobStatus> jobs;
  jobs.reserve(submitted_.size() + foreground_.size());
  for (const auto& job : submitted_ | std::views::values) jobs.push_back(job->status());
  for (const auto& job : foreground_ | std::views::values) jobs.push_back(status_of(job.id));
  return jobs;
}

JobStatus Jobs::status_of(std::uint64_t id) const {
  const ForegroundJob* job = foreground(id);
  if (job == nullptr) return submitted(id).status();
  return {.id = id, .pid = job->pid, .progress = job->progress, .is_submitted = false};
}

bool Jobs::contains(std::uint64_t id) const {
  return submitted_.contains(id) || foreground(id) != nullptr;
}

std::optional<std::uint64_t> Jobs::id_of_process(pid_t pid) const {
  if (const SubmittedJob* job = submitted_by_pid(pid)) return job->record().id;
  for (const auto& job : foreground_ | std::views::values) {
    if (job.pid == pid && pid > 0) return job.id;
  }
  return std::nullopt;
}

bool Jobs::needs_ticks() const {
  return !submissions_.empty() || ((store_failure_ || opening_.valid()) && !is_shutting_down_) ||
         std::ranges::any_of(submitted_ | std::views::values,
                             [](const auto& job) { return job->supervisor().needs_ticks(); });
}

void Jobs::on_tick(Instant now) {
  if (!is_shutting_down_) finish_opening_store();
  if (store_failure_ && !opening_.valid() && now > next_store_try_) opening_ = store_->open(false);
  settle_submissions();
  rule();
  const std::uint64_t bytes = free_bytes();
  for (const auto& job : submitted_ | std::views::values) job->on_tick(now, bytes);
}

void Jobs::on_exit(pid_t pid, int wait_status) {
  if (SubmittedJob* job = submitted_by_pid(pid)) job->on_exit(wait_status);
}

void Jobs::shut_down() {
  is_shutting_down_ = true;
  for (const auto& job : submitted_ | std::views::values) job->supervisor().shut_down();
}

void Jobs::kill_trainers() {
  for (const auto& job : submitted_ | std::views::values) job->supervisor().kill();
}

const Jobs::ForegroundJob* Jobs::foreground(std::uint64_t id) const {
  for (const auto& job : foreground_ | std::views::values) {
    if (job.id == id) return &job;
  }
  return nullptr;
}

SubmittedJob& Jobs::submitted(std::uint64_t id) const {
  if (const auto found = submitted_.find(id); found != submitted_.end()) return *found->second;
  if (const ForegroundJob* job = foreground(id)) {
    throw SpecError(fmt::format(
        "job {} runs in the foreground, as process {}, so it can only be stopped from here. "
        "Use \"stoker submit\" for the rest.",
        id, job->pid));
  }
  throw SpecError(fmt::format("there is no job {}. \"stoker status\" lists them.", id));
}

SubmittedJob* Jobs::submitted_by_pid(pid_t pid) const {
  for (const auto& job : submitted_ | std::views::values) {
    if (job->supervisor().pid() == pid) return job.get();
  }
  return nullptr;
}

}  // namespace stoker
