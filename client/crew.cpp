#include "client/crew.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <vector>

#include "common/spec/ranks.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr auto kWaitSlice = 50ms;
constexpr Seconds kLeastDaemonPatience = 10s;
// The daemon gives up first if it can, since it stops the workers too.
constexpr Seconds kGiveUpGrace = 1s;

}  // namespace

Crew::Crew(std::shared_ptr<DaemonLink> daemon, const StreamSpec& spec, StreamOptions options)
    : daemon_(std::move(daemon)),
      options_(std::move(options)),
      request_{.name = options_.name.empty() ? spec.files.front() : options_.name,
               .cpus = spec.cpus ? *spec.cpus : cores_of_local_rank(allowed_cpus()),
               .hang_timeout = spec.hang_timeout,
               .give_up_after = spec.give_up_after},
      usable_cores_(request_.cpus.size()),
      owner_(getpid()) {
  for (Descriptor& segment : segments_) segment = create_growing_segment();
}

Crew::~Crew() {
  if (!request_.stream || getpid() != owner_) return;
  try {
    daemon_->call("stream.close", {{"id", *request_.stream}}, 1s);
  } catch (const std::exception&) {
    return;  // the workers went with the daemon, or will go with the connection
  }
}

void Crew::allocate(SegmentRole role, std::uint64_t bytes) {
  segments_[role] = create_segment(bytes);
}

CpuList Crew::start(std::uint32_t workers, const std::string& stage) {
  allocate(kControlSegment, sizeof(ControlBlock));
  control_mapping_ = Mapping(segment(kControlSegment));
  control_ = &ControlBlock::create_in(control_mapping_, workers);

  std::array<int, kSegmentCount> descriptors{};
  std::ranges::transform(segments_, descriptors.begin(), &Descriptor::get);
  request_.stage = stage;
  const Json result =
      daemon_->call("stream.open", crew_request_json(request_),
                    std::max(request_.give_up_after, kLeastDaemonPatience), descriptors);
  request_.stream = result.at("id").get<std::uint64_t>();
  return workers == 0 ? CpuList{} : parse_cpus(JsonValue(result.at("cpus"), "cpus"));
}

void Crew::wait_until(const std::function<bool()>& is_done) {
  Doorbell& bell = control_->board.result_bell;
  WakingTime clock;
  Seconds silence{};
  std::uint64_t progress = 0;
  Instant next_check;
  for (Instant now = Clock::now();;) {
    const std::uint32_t heard = bell.listen();
    if (is_done()) return;
    if (const auto failure = control_->failure()) throw_error(failure->kind(), failure->what());
    if (next_check == Instant{}) next_check = now + kWaitSlice / 2;

    bell.wait(heard, kWaitSlice);
    const Instant before = std::exchange(now, Clock::now());
    add_as_sole_writer(control_->consumer_waiting_ns,
                       std::chrono::nanoseconds(now - before).count());
    if (now < next_check) continue;

    next_check = now + kWaitSlice / 2;
    allow_interruption();
    silence += clock.advance_to(now);
    const std::uint64_t earlier_progress = std::exchange(progress, control_->progress());
    if (progress != earlier_progress) silence = {};
    if (silence > request_.give_up_after + kGiveUpGrace) {
      throw StalledError(control_->describe_stall(request_.give_up_after));
    }
    if (!daemon_->connected() && !is_done()) {
      throw Error("the daemon has gone, and its workers with it. See its log, and start again.");
    }
  }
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
  for (const Ticket ticket : tickets) {
    wait_until([&] { return is_done(ticket); });
    control_->board.withdraw(ticket);
  }
}

Json Crew::status() const {
  refuse_forked_child();
  return daemon_->call("stream.status", {{"id", *request_.stream}}, kLeastDaemonPatience);
}

void Crew::refuse_forked_child() const {
  if (getpid() == owner_) return;
  throw Error(
      "this stream was opened before the process forked. It has workers of its own, so use it in "
      "the process that opened it, or open another one here.");
}

}  // namespace stoker
