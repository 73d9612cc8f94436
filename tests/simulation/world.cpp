#include "tests/simulation/world.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <deque>

#include "client/running/read_ahead.hpp"
#include "daemon/streams/supervisor.hpp"
#include "tests/simulation/scheduler.hpp"

namespace stoker {
namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t kParts = 2;
constexpr int kBatches = 12;
constexpr std::uint64_t kTurnsWithFaults = 3000;
constexpr std::uint64_t kMostTurns = 300'000;
constexpr std::uint64_t kGarbage = ~std::uint64_t{0};

// A buffer holds its batch's number, and each part of a pool the pool's.
using Cell = Shared<std::uint64_t>;

struct Worker {
  Scheduler::Process* process = nullptr;
  bool is_reaped = false;
};

// Kept from one world to the next: fresh pages would cost more than the simulation.
struct ControlSegment {
  Descriptor descriptor = create_segment(sizeof(ControlBlock));
  Mapping mapping{descriptor.get()};
};

const ControlSegment& control_segment(std::size_t daemon) {
  static std::deque<ControlSegment> segments;
  if (daemon == segments.size()) segments.emplace_back();
  return segments[daemon];
}

class World;

// One daemon, with the control block that it was given and its workers.
class Daemon final : public WorkerControl {
 public:
  Daemon(World& world, const Mapping& mapping);

  std::optional<pid_t> spawn(std::uint32_t slot) override;
  void kill(pid_t /*pid*/) override {}  // the worker runs on until it is fenced
  bool is_fenced(pid_t pid, bool /*obeys_membarrier*/) override;
  std::string whereabouts(pid_t /*pid*/) override { return ""; }
  std::optional<ProcessUsage> usage(pid_t /*pid*/) override { return std::nullopt; }
  void log(const std::string& /*message*/) override {}

  std::deque<Worker> workers;
  Scheduler::Process* process = nullptr;
  bool is_lost = false;

 private:
  void supervise();

  World& world_;
  ControlBlock& control_;
  Supervisor supervisor_;
};

class World {
 public:
  World(std::uint64_t seed, Breach broken_rule) : scheduler(seed), breach(broken_rule) {}

  Outcome run();
  void work(ControlBlock& control, std::uint32_t slot);

  Scheduler scheduler;
  Breach breach;

 private:
  Plan choose_plan();
  ControlBlock& first_control();
  void consume();
  void replace_daemon();
  void strike();
  bool has_inputs(std::uint64_t batch);
  Cell& target_of(const Work& work);
  static Cell& cell_at(std::byte* bytes) { return *reinterpret_cast<Cell*>(bytes); }

  Plan plan_ = choose_plan();
  Mapping mapping_{control_segment(0).descriptor.get()};
  ControlBlock& control_ = first_control();
  Ring ring_{plan_, Mapping(create_segment(plan_.buffers* plan_.buffer_bytes).get())};
  ReadAhead read_ahead_{plan_, control_.board, ring_};
  std::array<Cell, kParts> cache_{};
  std::array<std::array<Cell, kParts>, PoolPlan::kSlots> pools_{};
  std::deque<Daemon> daemons_;
  std::string violation_;
};

Daemon::Daemon(World& world, const Mapping& mapping)
    : world_(world),
      control_(ControlBlock::found_in(mapping)),
      supervisor_(control_, *this, {.give_up_after = Seconds(1e9)}) {
  process = &world.scheduler.start([this] { supervise(); });
}

void Daemon::supervise() {
  // It is never killed in mid-tick, where it owns strings. To the others, a stop is the same.
  for (Instant now{1s}; !is_lost || world_.scheduler.below(20) != 0; now += 50ms) {
    if (world_.scheduler.turn() < kTurnsWithFaults && world_.scheduler.below(30) == 0)
      supervisor_.employ(1 + world_.scheduler.below(control_.worker_count()));
    supervisor_.on_tick(now);
    for (pid_t pid = 0; pid < std::ssize(workers); ++pid) {
      if (workers[pid].process->is_dead && !std::exchange(workers[pid].is_reaped, true))
        supervisor_.on_exit(pid, SIGKILL, now);
    }
    Scheduler::end_turn();
  }
}

std::optional<pid_t> Daemon::spawn(std::uint32_t slot) {
  workers.push_back({&world_.scheduler.start([this, slot] { world_.work(control_, slot); })});
  return static_cast<pid_t>(workers.size() - 1);
}

bool Daemon::is_fenced(pid_t pid, bool /*obeys_membarrier*/) {
  if (world_.breach == Breach::kDaemonSkipsFence) return true;
  if (world_.scheduler.below(3) == 0) workers[pid].process->is_dead = true;
  return workers[pid].process->is_dead;
}

Plan World::choose_plan() {
  const Order order = scheduler.below(2) == 0 ? Order::kPooled : Order::kUnshuffled;
  const auto prefetch = static_cast<std::uint32_t>(scheduler.below(5));
  return {.order = order,
          .samples = {103},
          .batch_size = 4,
          .pools = {.cache_parts = kParts,
                    .count = order == Order::kPooled ? 9U : 11U,
                    .samples = order == Order::kPooled ? 12U : 10U,
                    .parts = kParts},
          .workers = static_cast<std::uint32_t>(1 + scheduler.below(3)),
          .prefetch = prefetch,
          .buffers = prefetch + 2,
          .buffer_bytes = 64};
}

ControlBlock& World::first_control() {
  ControlBlock::create_in(control_segment(0).mapping, plan_.workers);
  return ControlBlock::found_in(mapping_);
}

bool World::has_inputs(std::uint64_t batch) {
  const auto holds = [](const auto& parts, std::uint64_t number) {
    return std::ranges::all_of(parts, [&](const Cell& part) { return part.load() == number + 1; });
  };
  const PoolRange range = pools_of_batch(plan_, batch);
  return holds(cache_, 0) && holds(pools_[range.first % 2], range.first) &&
         holds(pools_[range.last % 2], range.last);
}

Cell& World::target_of(const Work& work) {
  if (work.kind == WorkKind::kLoadCache) return cache_[work.part];
  if (work.kind == WorkKind::kLoadPool) return pools_[work.number % 2][work.part];
  return cell_at(ring_.memory().data() + work.buffer * plan_.buffer_bytes);
}

void World::work(ControlBlock& control, std::uint32_t slot) {
  for (;;) {
    add_as_sole_writer(control.workers[slot].heartbeats, 1);
    if (control.workers[slot].should_retire.load()) return;
    const std::optional<Claim> claim = control.board.claim(slot);
    if (!claim) {
      if (control.board.is_abandoned()) return;
      Scheduler::end_turn();
      continue;
    }
    const Work& work = claim->work;
    const bool was_sound = work.is_load() || has_inputs(work.number);
    target_of(work).store(kGarbage);
    const bool is_sound = was_sound && (work.is_load() || has_inputs(work.number));
    if (breach == Breach::kWorkerFinishesEarly) control.board.finish(*claim);
    target_of(work).store(is_sound ? work.number + 1 : kGarbage);
    if (breach != Breach::kWorkerFinishesEarly) control.board.finish(*claim);
  }
}

void World::consume() {
  for (int taken = 0; taken < kBatches && violation_.empty();) {
    if (scheduler.turn() < kTurnsWithFaults && scheduler.below(100) == 0)
      read_ahead_.seek(scheduler.below(60));
    if (scheduler.below(50) == 0) read_ahead_.set_depth(scheduler.below(plan_.prefetch + 1));
    const std::optional<std::uint32_t> buffer = read_ahead_.ready_buffer();
    if (!buffer) {
      if (daemons_.back().is_lost) replace_daemon();
      Scheduler::end_turn();
      continue;
    }
    const std::uint64_t number = read_ahead_.next_number();
    const std::shared_ptr<std::byte> bytes = ring_.lend(*buffer);
    const bool was_right = cell_at(bytes.get()).load() == number + 1;
    read_ahead_.advance();
    read_ahead_.top_up();
    Scheduler::end_turn();
    if (!was_right || cell_at(bytes.get()).load() != number + 1)
      violation_ = fmt::format("batch {} is wrong", number);
    ++taken;
  }
}

// As Crew does it. The lost daemon may be only stopped, and go on starting workers.
void World::replace_daemon() {
  const ControlSegment& fresh = control_segment(daemons_.size());
  control_.move_to(fresh.mapping);
  mapping_.switch_to(fresh.descriptor.get());
  for (std::size_t index = daemons_.back().workers.size(); index-- > 0;) {  // the list may grow
    if (breach != Breach::kConsumerSkipsFence)
      daemons_.back().workers[index].process->is_dead = true;
    Scheduler::yield();
  }
  daemons_.emplace_back(*this, fresh.mapping);
}

void World::strike() {
  Daemon& daemon = daemons_.back();
  const std::uint64_t until = scheduler.turn() + scheduler.below(400);
  const std::uint64_t fault = scheduler.below(8);
  if (fault == 0) {
    daemon.is_lost = true;
    daemon.process->stopped_until = until;
  } else if (!daemon.workers.empty()) {
    const std::size_t recent = std::min<std::size_t>(daemon.workers.size(), plan_.workers);
    Scheduler::Process& worker =
        *daemon.workers.at(daemon.workers.size() - 1 - scheduler.below(recent)).process;
    if (fault < 4) worker.is_dead = true;
    if (fault >= 4) worker.stopped_until = until;
  }
}

Outcome World::run() {
  daemons_.emplace_back(*this, control_segment(0).mapping);
  const Scheduler::Process& consumer = scheduler.start([this] { consume(); });
  while (!consumer.is_dead && scheduler.turn() < kMostTurns) {
    if (scheduler.turn() < kTurnsWithFaults && scheduler.below(40) == 0) strike();
    scheduler.run_turn();
  }
  if (!consumer.is_dead) violation_ = "the consumer waits for ever";
  for (Daemon& daemon : daemons_) {
    daemon.is_lost = true;
    while (!daemon.process->is_dead) scheduler.run_turn();
  }
  return {violation_, scheduler.turn(), control_.restarts.load(), daemons_.size()};
}

}  // namespace

Outcome simulate(std::uint64_t seed, Breach breach) {
  return World(seed, breach).run();
}

}  // namespace stoker
