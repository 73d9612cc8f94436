#include "loader_worker/store/uring_reader.hpp"

#include <liburing.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>

#include "common/arithmetic.hpp"
#include "common/plan/budget.hpp"

namespace stoker {
namespace {

constexpr std::size_t kDepth = 256;
// Reads are handed over in groups, as each submission costs a system call and a trip to the device.
constexpr std::size_t kLaunchGroup = 32;
constexpr std::size_t kLandingGroup = 32;

bool supports_reads(io_uring& ring) {
  io_uring_probe* probe = io_uring_get_probe_ring(&ring);
  const bool supported = probe != nullptr && io_uring_opcode_supported(probe, IORING_OP_READ) != 0;
  io_uring_free_probe(probe);
  return supported;
}

}  // namespace

std::unique_ptr<UringReader> UringReader::create(Pulse& pulse) {
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(kDepth, ring.get(), 0) != 0) return nullptr;
  std::unique_ptr<UringReader> reader(new UringReader(pulse, std::move(ring)));
  return supports_reads(*reader->ring_) ? std::move(reader) : nullptr;
}

int UringReader::obstacle() {
  io_uring ring{};
  if (const int code = io_uring_queue_init(kDepth, &ring, 0); code != 0) return -code;
  const bool is_fit = supports_reads(ring);
  io_uring_queue_exit(&ring);
  return is_fit ? 0 : ENOSYS;
}

UringReader::UringReader(Pulse& pulse, std::unique_ptr<io_uring> ring)
    : pulse_(pulse), ring_(std::move(ring)), buffer_(kHugePageBytes), flights_(kDepth) {}

UringReader::~UringReader() {
  io_uring_queue_exit(ring_.get());
}

void UringReader::read(std::span<const Read> reads, bool bypass_page_cache,
                       const Consume& consume) {
  if (reads.empty()) return;
  const std::uint64_t largest = std::ranges::max(reads, {}, &Read::bytes).bytes;
  const std::uint64_t room =
      std::max(kReadArenaBytes, round_up(largest, kDirectAlignment) + kDirectAlignment);
  if (room > arena_.size()) {
    arena_ = {};  // should there be no memory for another
    arena_ = buffer_.reserve(room);
    // A direct read into a huge page is one piece for the kernel to pin, and for the disk to fill.
    madvise(arena_.data(), arena_.size(), MADV_HUGEPAGE);
  }
  launched_ = 0;
  try {
    for (std::size_t index = 0; index < reads.size(); ++index) {
      const Read& wanted = reads[index];
      launch(reads, index, bypass_page_cache);
      const Flight& flight = flights_[index % kDepth];
      pulse_.set_place(wanted.file->path(), wanted.offset);
      while (!flight.has_landed) await_landing();

      const auto bytes = arena_.subspan(flight.start % arena_.size() + flight.lead, wanted.bytes);
      if (flight.result < 0 ||
          static_cast<std::uint64_t>(flight.result) < flight.lead + wanted.bytes) {
        if (flight.result == -EINVAL) wanted.file->raw().give_up_direct_reads();
        wanted.file->read(wanted.offset, bytes);  // finishes a short read, or words the error
      }
      consume(index, bytes);
    }
  } catch (...) {
    while (in_flight_ > 0) await_landing();  // or they would land on the next work's bytes
    throw;
  }
}

// The arena is a queue: reads are consumed in order, so room frees up behind the oldest.
void UringReader::launch(std::span<const Read> reads, std::size_t oldest, bool bypass_page_cache) {
  if (oldest == launched_) arena_end_ = 0;
  const std::uint64_t oldest_start = oldest == launched_ ? 0 : flights_[oldest % kDepth].start;
  const bool is_well_stocked = launched_ - oldest > kDepth - kLaunchGroup ||
                               arena_end_ - oldest_start > arena_.size() - arena_.size() / 8;
  if (is_well_stocked) return;

  for (; launched_ < reads.size() && launched_ - oldest < kDepth; ++launched_) {
    const Read& next = reads[launched_];
    const int direct = bypass_page_cache ? next.file->raw().direct_descriptor() : -1;
    const std::uint64_t sector = direct < 0 ? 1 : next.file->raw().sector_bytes();
    const std::uint64_t lead = next.offset % sector;
    const std::uint64_t room = round_up(lead + next.bytes, kDirectAlignment);
    std::uint64_t start = arena_end_;
    if (start % arena_.size() + room > arena_.size()) start = round_up(start, arena_.size());
    if (start + room - oldest_start > arena_.size()) break;

    arena_end_ = start + room;
    flights_[launched_ % kDepth] = {start, lead};
    io_uring_sqe* request = io_uring_get_sqe(ring_.get());
    io_uring_prep_read(request, direct < 0 ? next.file->raw().descriptor() : direct,
                       arena_.data() + start % arena_.size(),
                       static_cast<unsigned>(round_up(lead + next.bytes, sector)),
                       next.offset - lead);
    request->user_data = launched_ % kDepth;
    ++in_flight_;
    if (pulse_.should_bypass_page_cache()) {  // one by one, so that a second hang names its read
      pulse_.set_place(next.file->path(), next.offset);
      pulse_.while_reading([&] { return io_uring_submit(ring_.get()); });
    }
  }
  // On some file systems, submitting is where a read waits.
  pulse_.set_place(reads[oldest].file->path(), reads[oldest].offset);
  pulse_.step(arena_end_ - oldest_start);
  pulse_.while_reading([&] { return io_uring_submit(ring_.get()); });
}

void UringReader::await_landing() {
  io_uring_cqe* landed = nullptr;
  // Being woken for each read costs about as much as making it.
  if (in_flight_ >= 2 * kLandingGroup && io_uring_cq_ready(ring_.get()) == 0 &&
      (ring_->features & IORING_FEAT_EXT_ARG) != 0) {
    __kernel_timespec patience{.tv_nsec = 2'000'000};
    pulse_.while_reading([&] {
      return io_uring_wait_cqes(ring_.get(), &landed, kLandingGroup, &patience, nullptr);
    });
  }
  while (io_uring_peek_cqe(ring_.get(), &landed) != 0) {
    const int code = pulse_.while_reading([&] { return io_uring_submit_and_wait(ring_.get(), 1); });
    require(code >= 0 || code == -EINTR || code == -EAGAIN || code == -EBUSY,
            "io_uring keeps working");
  }
  Flight& flight = flights_[landed->user_data];
  flight.has_landed = true;
  flight.result = landed->res;
  io_uring_cqe_seen(ring_.get(), landed);
  --in_flight_;
  pulse_.beat();
}

}  // namespace stoker
