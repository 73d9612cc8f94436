#include "client/hosted/python_crew.hpp"

#include <fcntl.h>
#include <algorithm>
#include <atomic>
#include "common/os/aligned_buffer.hpp"
#include "common/plan/plan.hpp"

namespace stoker {
namespace {

constexpr std::uint32_t kFirstAutoWorkers = 4;
constexpr std::uint32_t kMostAutoWorkers = 64;
// Beyond this, replies are copied, so that what a program hoards is ordinary memory.
constexpr std::size_t kMostLentReplies = 8;

Descriptor copy_of(int descriptor) {
  Descriptor copy(fcntl(descriptor, F_DUPFD_CLOEXEC, 0));
  return copy ? std::move(copy) : Descriptor(open("/dev/null", O_WRONLY | O_CLOEXEC));
}

CrewSize size_for(const StreamSpec& keys, std::uint32_t cores) {
  const std::uint32_t workers =
      std::max(keys.workers.value_or(std::min(cores, kFirstAutoWorkers)), 1U);
  const std::uint32_t most =
      keys.workers ? workers : std::clamp(cores, kLeastAutoCeiling, kMostAutoWorkers);
  return {.workers = workers,
          .prefetch = keys.prefetch.value_or(2 * workers),
          .are_workers_auto = !keys.workers,
          .is_prefetch_auto = !keys.prefetch,
          .most_auto_workers = most,
          .most_prefetch = keys.prefetch.value_or(2 * most)};
}

}  // namespace

// One mapping of a buffer. A forked child gets a copy of the reply that is lent from it.
struct BufferView {
  explicit BufferView(Mapping mapped)
      : mapping(std::move(mapped)), unforked(mapping.bytes(), [this] {
          return UnforkedMemory::Parts{mapping.bytes().first(lent_end)};
        }) {}

  Mapping mapping;
  std::atomic<std::size_t> lent_end{0};
  UnforkedMemory unforked;
};

class PythonCrew::Lease {
 public:
  Lease(std::uint32_t index, std::shared_ptr<BufferView> seen,
        std::shared_ptr<std::atomic<bool>> is_leased)
      : buffer(index), view(std::move(seen)), is_leased_(std::move(is_leased)) {
    *is_leased_ = true;
  }
  Lease(const Lease&) = delete;
  Lease& operator=(const Lease&) = delete;
  ~Lease() {
    view->mapping.as<ParcelBuffer::Header>().front().is_unwanted = true;
    view->lent_end = 0;
    *is_leased_ = false;
  }

  std::uint32_t buffer;
  std::shared_ptr<BufferView> view;

 private:
  std::shared_ptr<std::atomic<bool>> is_leased_;
};

struct PythonCrew::Buffer {
  const std::shared_ptr<BufferView>& current_view() {
    if (!view || view->mapping.bytes().data() != parcels.mapping().bytes().data())
      view = std::make_shared<BufferView>(parcels.mapping());
    return view;
  }

  std::uint32_t index;
  ParcelBuffer parcels;
  std::shared_ptr<BufferView> view;
  std::shared_ptr<std::atomic<bool>> is_leased = std::make_shared<std::atomic<bool>>(false);
  std::optional<Ticket> ticket;
  std::shared_ptr<Deposit> needed;  // while there is one
};

PythonCrew::PythonCrew(std::shared_ptr<DaemonLink> daemon, const StreamSpec& keys,
                       const Setup& setup, StreamOptions options) {
  options.runs_python = true;
  Crew& crew = crew_.emplace(std::move(daemon), keys, std::move(options));
  write_host_command(crew.segment(kHostCommandSegment), setup.command);
  write_document(
      crew.segment(kHostSetupSegment),
      {reinterpret_cast<const std::uint8_t*>(setup.imports.data()), setup.imports.size()});
  crew.adopt(kConsumerOutput, copy_of(STDOUT_FILENO));
  crew.adopt(kConsumerErrors, copy_of(STDERR_FILENO));
  crew.adopt(kArenaSegment, copy_of(setup.arena->segment()));
  crew.allocate(kWriteWatch, 0);  // a user may have only so many
  const CrewSize size = size_for(keys, crew.usable_cores());
  crew.start(size, size.most_auto_workers, kRunningStage);
}

PythonCrew::~PythonCrew() = default;

std::shared_ptr<PythonCrew::Lease> PythonCrew::post(Work work, const ParcelParts& request,
                                                    std::shared_ptr<Deposit> needed) {
  crew_->wait_until([&] { return has_room_on_board(); });
  Buffer& buffer = free_buffer();
  buffer.parcels.write_request(request);
  auto lease = std::make_shared<Lease>(buffer.index, buffer.current_view(), buffer.is_leased);
  work.buffer = buffer.index;
  buffer.needed = std::move(needed);
  buffer.ticket = crew_->control().board.post(work);
  return lease;
}

std::optional<PythonCrew::Reply> PythonCrew::await(const std::shared_ptr<Lease>& lease,
                                                   std::optional<Seconds> patience) {
  Buffer& buffer = *buffers_.at(lease->buffer);
  // So that `stats` shows them all once a batch has come.
  if (!has_been_complete_) crew_->wait_until([&] { return are_all_workers_admitted(); });
  has_been_complete_ = true;
  const auto has_come = [&] {
    if (buffer.ticket && crew_->is_done(*buffer.ticket)) withdraw(buffer);
    return !buffer.ticket;
  };
  if (!wait_for(has_come, patience)) return std::nullopt;

  const std::span<std::byte> reply = buffer.parcels.reply();
  const auto is_lent = [](const auto& other) { return other->view && other->view->lent_end > 0; };
  if (std::cmp_less(std::ranges::count_if(buffers_, is_lent), kMostLentReplies)) {
    lease->view = buffer.current_view();
    lease->view->lent_end = reply.data() + reply.size() - lease->view->mapping.bytes().data();
    return Reply{parts_of_parcel(reply), lease};
  }
  buffer.current_view();
  const auto copy = std::make_shared<AlignedBuffer>();
  const std::span<std::byte> copied = copy->reserve(reply.size());
  std::ranges::copy(reply, copied.begin());
  return Reply{parts_of_parcel(copied), copy};
}

bool PythonCrew::settle(Seconds patience) {
  const auto is_over = [&](const auto& buffer) {
    if (buffer->ticket && !*buffer->is_leased) withdraw(*buffer);
    return !buffer->ticket || crew_->is_done(*buffer->ticket);
  };
  // Workers that are yet to start are not stuck.
  const auto is_settled = [&] {
    return std::ranges::count_if(buffers_, is_over) == std::ssize(buffers_) ||
           !is_any_worker_in_python();
  };
  return wait_for(is_settled, patience) && !control().failure();
}

void PythonCrew::end_loops_before(std::uint64_t loop, Seconds patience) const {
  ControlBlock& shared = control();
  const auto is_done = [&](const WorkerSlot& slot) {
    return slot.oldest_kept_loop >= loop || slot.activity == Activity::kStarting;
  };
  shared.oldest_live_loop = loop;
  shared.board.work_bell.ring();
  for (const Instant start = Clock::now(); Clock::now() - start < patience && !shared.failure();) {
    const std::uint32_t heard = shared.board.result_bell.listen();
    if (std::ranges::all_of(std::span(shared.workers).first(shared.worker_count()), is_done))
      return;
    shared.board.result_bell.wait(heard, std::chrono::milliseconds(10));
  }
}

bool PythonCrew::wait_for(const std::function<bool()>& is_done, std::optional<Seconds> patience) {
  Instant start = Clock::now();
  bool has_happened = false;
  crew_->wait_until([&] {
    has_happened = is_done();
    if (has_happened || !patience) return has_happened;
    if (!is_any_worker_in_python()) start = Clock::now();
    return Clock::now() - start > *patience;
  });
  return has_happened;
}

PythonCrew::Buffer& PythonCrew::free_buffer() {
  for (const auto& buffer : buffers_) {
    if (!buffer->ticket && !*buffer->is_leased) return *buffer;
  }
  const int ring = crew_->segment(kRingSegment);
  const auto index = static_cast<std::uint32_t>(buffers_.size());
  if (ftruncate(ring, static_cast<off_t>((index + 1) * ParcelBuffer::kStrideBytes)) != 0)
    throw_errno("can't lay out shared memory (is there a limit on the size of files?)");
  return *buffers_.emplace_back(std::make_unique<Buffer>(Buffer{index, {ring, index}}));
}

bool PythonCrew::has_room_on_board() {
  const auto is_posted = [](const auto& buffer) { return buffer->ticket.has_value(); };
  const auto has_room = [&] {
    return std::ranges::count_if(buffers_, is_posted) < Board::kEntries;
  };
  // Finished work stays there while it can, since `status` counts it.
  const bool is_full = !has_room();
  for (const auto& buffer : buffers_) {
    if (buffer->ticket && (!*buffer->is_leased || (is_full && crew_->is_done(*buffer->ticket))))
      withdraw(*buffer);
  }
  return !is_full || has_room();
}

void PythonCrew::withdraw(Buffer& buffer) {
  if (!crew_->control().board.withdraw(*buffer.ticket)) return;
  buffer.ticket.reset();
  buffer.needed.reset();
}

bool PythonCrew::are_all_workers_admitted() const {
  const ControlBlock& control = crew_->control();
  return std::ranges::all_of(std::span(control.workers).first(control.employed_workers),
                             [](const WorkerSlot& slot) { return slot.admitted != 0; });
}

bool PythonCrew::is_any_worker_in_python() const {
  const ControlBlock& control = crew_->control();
  return std::ranges::any_of(
      std::span(control.workers).first(control.worker_count()),
      [](const WorkerSlot& slot) { return slot.activity == Activity::kPython; });
}

}  // namespace stoker
