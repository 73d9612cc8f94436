#include "client/link/crew.hpp"

#include <fmt/format.h>
#include <pthread.h>
#include <sys/inotify.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>
#include <vector>

#include "client/link/daemon_connection.hpp"
#include "client/link/progress_display.hpp"
#include "common/os/cgroup.hpp"
#include "common/plan/plan.hpp"
#include "common/shm/fence.hpp"
#include "common/spec/ranks.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitSlice = 25ms;
constexpr Seconds kDaemonPatience = 10s;
constexpr std::uint32_t kMostLosses = 10;
// The daemon gives up first if it can, since it stops the workers too.
constexpr Seconds kGiveUpGrace = 1s;

std::uint32_t cores_to_plan_for(const CrewRequest& request) {
  if (request.are_cpus_told) return request.cpus.size();
  const std::uint32_t cores = request.cpus.size() / request.local.ranks;
  return std::max(std::min(cores, cores_within_quota() / request.local.ranks_on_machine), 1U);
}

// Here, since a service's workers have neither this environment nor this working directory.
std::string cache_directory_of(const StreamSpec& spec) {
  const char* setting = std::getenv("STOKER_CACHE_DIR");
  const std::string named = spec.cache.directory.value_or(setting == nullptr ? "" : setting);
  if (named.empty()) return "";
  const std::string path =
      resolve_path(named, spec.cache.directory ? spec.directory : std::filesystem::current_path());
  if (path.size() <= CacheSpec::kMostPathBytes) return path;
  throw SpecError(fmt::format(R"(the path of "cache_dir" has over {} bytes. Choose a shorter one.)",
                              CacheSpec::kMostPathBytes));
}

// Without a system call, since each batch asks.
pid_t this_process() {
  static pid_t known = [] {
    pthread_atfork(nullptr, nullptr, [] { known = getpid(); });
    return getpid();
  }();
  return known;
}

const char* task_of(WorkKind kind) {
  switch (kind) {
    case WorkKind::kSurvey:
    case WorkKind::kSurveyShare:
    case WorkKind::kInspect: return "finding the datasets";
    case WorkKind::kIndex: return "indexing the chunks";
    case WorkKind::kCheckIndex: return "checking the index";
    default: return nullptr;
  }
}

}  // namespace

Crew::Crew(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec, StreamOptions options)
    : sharing(spec.memory_bytes),
      link_(std::move(daemon)),
      options_(std::move(options)),
      request_{.name = options_.name.empty() ? spec.files.front() : options_.name,
               .cpus = spec.cpus ? *spec.cpus : allowed_cpus(),
               .are_cpus_told = spec.cpus.has_value(),
               .local = local_rank(),
               .node = memory_node_of(options_.gpu),
               .hang_timeout = spec.hang_timeout,
               .give_up_after = spec.give_up_after},
      usable_cores_(cores_to_plan_for(request_)),
      cache_(spec.cache),
      cache_directory_(cache_directory_of(spec)),
      owner_(this_process()) {
  for (UnforkedDescriptor& segment : segments_) segment.exchange(create_growing_segment());
  // A user may have only so many.
  if (Descriptor watch{inotify_init1(IN_CLOEXEC | IN_NONBLOCK)})
    adopt(kWriteWatch, std::move(watch));
}

Crew::~Crew() {
  if (control_ == nullptr || getpid() != owner_) return;
  try {
    const auto& [connection, id] = registration_;
    if (connection && !connection->is_daemon_stopped())
      connection->call("stream.close", {{"id", id}}, 1s);
    else
      control_->board.abandon();
  } catch (const std::exception&) {
    control_->board.abandon();
  }
}

void Crew::allocate(SegmentRole role, std::uint64_t bytes, HugePages huge_pages) {
  const bool is_hot = role == kRingSegment || role == kPoolSegment;
  segments_[role].exchange(create_segment(bytes, is_hot ? node_ : std::nullopt, huge_pages));
}

void Crew::adopt_shared_cache(const Plan& plan, HugePages huge_pages) {
  constexpr std::size_t kMostNames = 100;
  for (const auto& segment : sharing.caches) segment->allocate(node_, huge_pages);
  request_.sharer = sharing.sharer();
  request_.shared_fields.assign(sharing.caches.size(), {});
  for (const FieldPlan& field : plan.fields) {
    if (!field.shared_segment) continue;
    std::vector<std::string>& names = request_.shared_fields[*field.shared_segment];
    if (names.size() < kMostNames) names.push_back(field.name);
  }
}

std::vector<int> Crew::start(const CrewSize& size, std::uint32_t most_workers,
                             const std::string& stage) {
  const Mapping earlier_mapping = control_mapping_;
  ControlBlock* const earlier = control_;
  allocate(kControlSegment, sizeof(ControlBlock));
  control_mapping_ = Mapping(segment(kControlSegment));
  unforked_control_.emplace(control_mapping_.bytes());
  control_ = &ControlBlock::create_in(control_mapping_, most_workers);
  control_->runs_python = options_.runs_python;
  control_->cache.directory.set(cache_directory_);
  control_->cache.bytes = cache_.bytes.value_or(0);
  control_->cache.keeps_local_files = cache_.directory.has_value();
  is_control_handed_out_ = false;
  losses_ = 0;
  if (earlier != nullptr) control_->restarts = earlier->restarts.load();
  // Not before: the daemon would forget the stream. Its workers have no work that is still wanted.
  const std::shared_ptr<void> abandon_on_leaving(nullptr, [&](void*) {
    if (earlier != nullptr) earlier->board.abandon();
  });
  request_.stage = stage;
  request_.size = size;
  return register_with_daemon();
}

std::vector<int> Crew::register_with_daemon() {
  for (;;) {
    const auto [registered, id] = registration_;
    const std::shared_ptr<DaemonConnection> connection = link_->connection();
    request_.stream = registered == connection ? std::optional(id) : std::nullopt;
    set_registration({});
    if (is_control_handed_out_) leave_daemon();
    fence_former_workers();

    std::vector<int> descriptors(kSegmentCount);
    std::ranges::transform(segments_, descriptors.begin(), &UnforkedDescriptor::get);
    for (const auto& segment : sharing.caches) descriptors.push_back(segment->descriptor());
    is_control_handed_out_ = true;
    try {
      const CrewPlacement placement = parse_crew_placement(
          connection->call("stream.open", crew_request_json(request_), kDaemonPatience, descriptors,
                           options_.while_waiting));
      daemon_watch_ = {};
      set_registration({connection, placement.stream});
      if (placement.node) node_ = placement.node;
      return placement.cpus;
    } catch (const DaemonLost&) {
      replace_daemon(*connection);
    }
  }
}

void Crew::replace_daemon(DaemonConnection& lost) {
  set_registration({});
  const std::uint64_t earlier_progress =
      std::exchange(progress_at_loss_, control_->headway().progress);
  losses_ = progress_at_loss_ == earlier_progress ? losses_ + 1 : 1;
  if (losses_ >= kMostLosses) {
    throw Error(fmt::format(
        "{} daemons in a row died or didn't answer. Run stokerd by itself to see the cause.",
        kMostLosses));
  }
  link_->replace(lost);
}

void Crew::leave_daemon() {
  // All that can fail comes first.
  Descriptor fresh = create_segment(sizeof(ControlBlock));
  const Mapping fresh_mapping(fresh.get());
  FormerControl& former =
      former_controls_.emplace_back(FormerControl{.mapping = Mapping(segment(kControlSegment))});
  control_->move_to(fresh_mapping);
  control_mapping_.switch_to(fresh.get());
  former.segment = segments_[kControlSegment].exchange(std::move(fresh));
  is_control_handed_out_ = false;
}

void Crew::fence_former_workers() {
  const auto is_fenced = [](const FormerControl& former) {
    const ControlBlock& control = ControlBlock::found_in(former.mapping);
    const auto slots = std::span(control.workers).first(control.worker_count());
    return std::ranges::count_if(slots, [&](const WorkerSlot& slot) {
             return fence_worker(former.segment.get(), slot);
           }) == std::ssize(slots);
  };
  WakingTime clock;
  for (Seconds waited{};; waited += clock.advance_to(Clock::now())) {
    std::erase_if(former_controls_, is_fenced);
    if (former_controls_.empty()) return;
    if (waited > request_.give_up_after) {
      throw StalledError(fmt::format(
          "the daemon is lost, and a worker of it has not ended in {:g} s. Kill stoker-worker.",
          request_.give_up_after.count()));
    }
    std::this_thread::sleep_for(1ms);
    allow_interruption();
  }
}

void Crew::set_registration(Registration registration) {
  const std::scoped_lock lock(registration_mutex_);
  std::swap(registration_, registration);
}

void Crew::wait_until(const std::function<bool()>& is_done) {
  Doorbell& bell = control_->board.result_bell;
  WakingTime clock;
  StallClock stall;
  Instant now = Clock::now();
  for (Instant next_check = now + kWaitSlice / 2;;) {
    if (now >= daemon_watch_.next_look) look_after_daemon(now);
    const std::uint32_t heard = bell.listen();
    if (is_done()) return;
    if (const auto failure = control_->failure()) throw_error(failure->kind(), failure->what());

    bell.wait(heard, kWaitSlice);
    const Instant before = std::exchange(now, Clock::now());
    add_as_sole_writer(control_->consumer_waiting_ns,
                       std::chrono::nanoseconds(now - before).count());
    if (now < next_check) continue;

    next_check = now + kWaitSlice / 2;
    allow_interruption();
    const Seconds stalled = stall.advance(clock.advance_to(now), control_->headway());
    // Python's last attempt gets all of "give_up_after", and is then asked for its stack.
    const int rounds = options_.runs_python ? 2 : 1;
    if (stalled > rounds * (request_.give_up_after + kGiveUpGrace)) {
      throw StalledError(control_->describe_stall(request_.give_up_after));
    }
  }
}

// Also while batches keep coming: the workers of a stopped daemon go on, but none is replaced.
void Crew::look_after_daemon(Instant now) {
  if (control_->failure()) return;
  if (!sharing.holds.empty()) sharing.note_progress(control_->headway().progress);
  auto& [clock, next_look, silence, heartbeats] = daemon_watch_;
  if (const std::shared_ptr<DaemonConnection> daemon = registration_.connection) {
    const Seconds elapsed = clock.advance_to(now);
    const std::uint64_t earlier = std::exchange(heartbeats, control_->daemon_heartbeats.load());
    silence = heartbeats == earlier ? silence + elapsed : Seconds{};
    if (!daemon->is_open() || daemon->is_too_long(silence)) replace_daemon(*daemon);
  }
  if (!registration_.connection) register_with_daemon();
  next_look = now + kWaitSlice / 2;
}

bool Crew::is_done(Ticket ticket) const {
  const WorkState state = control_->board.state(ticket);
  if (state != WorkState::kFailed) return state == WorkState::kDone;
  const Error failure = control_->board.failure(ticket);
  throw_error(failure.kind(), failure.what());
}

void Crew::run(WorkKind kind, std::uint32_t parts) {
  std::vector<Ticket> tickets;
  tickets.reserve(parts);
  for (std::uint32_t part = 0; part < parts; ++part) {
    tickets.push_back(control_->board.post({.kind = kind, .part = part, .parts = parts}));
  }
  const char* task = task_of(kind);
  ProgressDisplay display = display_for_a_wait();
  for (std::uint32_t part = 0; part < parts; ++part) {
    wait_until([&] {
      if (task != nullptr) display.show_count(task, part, parts);
      return is_done(tickets[part]);
    });
    control_->board.withdraw(tickets[part]);
  }
}

StreamStatus Crew::status() const {
  refuse_forked_child();
  std::unique_lock lock(registration_mutex_);
  const auto [connection, id] = registration_;
  lock.unlock();
  if (!connection) return status_between_daemons();
  try {
    return parse_stream_status(connection->call("stream.status", {{"id", id}}, kDaemonPatience, {},
                                                options_.while_waiting));
  } catch (const DaemonLost&) {
    return status_between_daemons();
  }
}

// Only the thread that takes the batches may move the board, so this one can't find a new daemon.
StreamStatus Crew::status_between_daemons() const {
  const TimeUse use = control_->time_use(Clock::now());
  StreamStatus status = StreamStatus::of(*control_, use, use);
  status.consumer_pid = owner_;
  status.name = request_.name;
  status.state = "no daemon";
  status.samples_per_second = 0;
  return status;
}

void Crew::refuse_forked_child() const {
  if (this_process() == owner_) return;
  throw Error(
      "this stream was opened before the process forked. It has workers of its own, so use it in "
      "the process that opened it, or open another one here.");
}

}  // namespace stoker
